//! The flags for watching a run as it happens.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

use crate::watch::{Receiver, Settings};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct WatchArgs {
    /// Send live metrics to this Prometheus by remote write, such as http://127.0.0.1:9090
    #[arg(long, value_name = "URL", value_parser = ReceiverParser, help_heading = "Results")]
    prometheus_url: Option<Receiver>,
}

impl WatchArgs {
    pub fn settings(&self) -> Settings {
        Settings { prometheus: self.prometheus_url.clone() }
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
