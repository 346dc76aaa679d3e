//! What `-h` shows: the commands and flags that a first use needs, on one screen. `--help` has them all.

use clap::{Arg, Command};

const COMMANDS: [&str; 7] = ["run", "audit", "limit", "attack", "compare", "list", "doctor"];
const EXAMPLES: &str = "\
Examples:
  stampede run --strategy naive     see a stampede
  stampede run --strategy xfetch    see it stopped
  stampede audit -h                 how to audit your service
  stampede limit -h                 how to find its limit";

/// A command, its flags, and an example. A command that is not here has few enough.
pub const BRIEFS: [(&str, &str, &str); 8] = [
    ("run", "strategy users instances small backend require json", "fleet --strategy singleflight"),
    (
        "audit",
        "start setup path write fresh-for baseline",
        "--start './serve $PORT' --setup ./migrate --path /top",
    ),
    ("limit", "start setup path origin-cores query-time at", "--start ./serve --path '/products/{1..2000}'"),
    (
        "attack",
        "users expire redis-url trigger database-url match",
        "http://127.0.0.1:8080/top --trigger ./purge",
    ),
    ("compare", "strategies repeat users small sql schema", "cold-start --strategies mutex,shield"),
    ("sweep", "vary strategies repeat users small", "--vary beta=0.5,1,2"),
    ("matrix", "scenarios strategies small out", "--scenarios expiry,fleet --small"),
    (
        "serve",
        "strategy listen database-url redis-url pool",
        "--database-url postgres:///shop --redis-url redis://db",
    ),
];

pub fn shorten(cli: Command) -> Command {
    let cli = cli.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let command = command.hide(!COMMANDS.contains(&&*name));
        let Some((_, flags, example)) = BRIEFS.iter().find(|(known, ..)| *known == name) else {
            return command;
        };
        let place = |flag: &Arg| flags.split(' ').position(|name| flag.get_long() == Some(name));
        let brief = |flag: Arg| match place(&flag) {
            Some(place) => flag.help_heading(None).display_order(place).hide_env(true),
            None if flag.is_positional() => flag,
            None => flag.hide(true),
        };
        let after = format!("Example: stampede {name} {example}\n`stampede {name} --help` has every flag.");
        command.mut_args(brief).after_help(after)
    });
    let after = format!("{EXAMPLES}\n\n`stampede --help` has every command.");
    cli.disable_help_subcommand(true).after_help(after)
}
