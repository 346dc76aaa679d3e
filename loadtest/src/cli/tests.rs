//! The manual is true to the command line: its commands parse, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use super::{Cli, brief};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    let paths = docs.chain(["README.md", "cache/README.md"].map(|name| root.join(name)));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The text between fences, and the rest.
fn split(page: &str) -> (String, String) {
    let part = |first| page.split("```").skip(first).step_by(2).collect::<Vec<_>>().join("\n");
    (part(1), part(0))
}

/// Each command's words, and whether it stands in a block. One within a sentence may leave out what it needs.
fn commands(page: &str) -> Vec<(Vec<String>, bool)> {
    let (blocks, prose) = split(page);
    let blocks = blocks.replace("\\\n", " ");
    let lines = blocks.lines().map(|line| (line.trim_start().trim_start_matches("- run: "), true));
    let quoted = prose.split('`').skip(1).step_by(2).map(|span| (span, false));
    let words = |(text, in_block): (&str, bool)| {
        let words = shlex::split(text).unwrap_or_else(|| panic!("a quote is left open in: {text}"));
        (words.into_iter().take_while(|word| !["|", ">", "&&"].contains(&&**word)).collect(), in_block)
    };
    lines.chain(quoted).filter(|(text, _)| text.starts_with("stampede ")).map(words).collect()
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut parsed = 0;
    for (path, page) in pages() {
        for (words, in_block) in commands(&page) {
            match Cli::try_parse_from(&words).err().map(|error| (error.kind(), error)) {
                None | Some((ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _)) => parsed += 1,
                Some((ErrorKind::MissingRequiredArgument, _)) if !in_block => {}
                Some((_, error)) => panic!("{}: {}\n{error}", path.display(), words.join(" ")),
            }
        }
    }
    assert!(parsed > 50, "only {parsed} commands were found");
}

#[test]
fn the_manual_can_be_read_in_one_sitting() {
    let words: usize = pages().iter().map(|(_, page)| page.split_whitespace().count()).sum();
    assert!(words <= 18_000, "it has {words} words");
}

#[test]
fn each_brief_help_fits_a_screen_and_shows_the_flags_that_it_names() {
    let brief = |words: &[&str]| {
        let cli = brief::shorten(Cli::command()).term_width(80).mut_subcommands(|it| it.term_width(80));
        cli.try_get_matches_from(words).unwrap_err().to_string()
    };
    let cli = Cli::command();
    let names: Vec<_> = cli.get_subcommands().map(|command| command.get_name()).collect();
    assert_eq!(names[..3], ["run", "audit", "limit"]);
    for help in names.iter().map(|name| brief(&["stampede", name, "-h"])).chain([brief(&["stampede", "-h"])])
    {
        assert!(help.lines().count() <= 24, "{help}");
    }
    for (name, flags, example) in brief::BRIEFS {
        let help = brief(&["stampede", name, "-h"]);
        assert!(flags.split(' ').all(|flag| help.contains(&format!("  --{flag} "))), "{help}");
        let parsed = Cli::try_parse_from(shlex::split(&format!("stampede {name} {example}")).unwrap());
        assert_eq!(parsed.err().map(|error| error.to_string()), None);
    }
}

/// As GitHub names them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    split(page).1.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let mut followed = 0;
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let (_, prose) = split(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", path.display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty() && followed > 50, "of {followed} links, these are broken: {broken:#?}");
}
