//! The flags for watching a run as it happens.

use std::ffi::OsStr;
use std::path::Path;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

use crate::engine::{Output, Runner};
use crate::report;
use crate::report::live::{self, Receiver};
use crate::study::{self, Study};
use crate::subject::demo::RunPlan;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct WatchArgs {
    /// Send live metrics to this Prometheus by remote write, such as http://127.0.0.1:9090
    #[arg(long, value_name = "URL", value_parser = ReceiverParser, help_heading = "Results")]
    prometheus_url: Option<Receiver>,
}

impl WatchArgs {
    /// Has `conduct` make a history in `folder` while it is watched.
    pub fn during<T>(&self, folder: &Path, conduct: impl FnOnce(&Output) -> T) -> T {
        let receiver = self.prometheus_url.as_ref();
        conduct(&Output { folder, watchers: &|header, folder| live::watchers(receiver, header, folder) })
    }

    /// Makes a study's runs of our own service.
    pub fn conduct(&self, study: &mut impl Study<Plan = RunPlan>, mut runner: Runner) -> anyhow::Result<()> {
        study::conduct(study, report::conclude, |plan, folder| {
            self.during(folder, |output| runner.run(plan, output))
        })
    }
}

/// Clap's own error would repeat the value, password and all.
#[derive(Clone)]
struct ReceiverParser;

impl TypedValueParser for ReceiverParser {
    type Value = Receiver;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Receiver, clap::Error> {
        text.to_str().and_then(Receiver::parse).ok_or_else(|| {
            let remedy = "--prometheus-url takes an http or https address, such as http://127.0.0.1:9090\n";
            clap::Error::raw(ErrorKind::ValueValidation, remedy)
        })
    }
}
