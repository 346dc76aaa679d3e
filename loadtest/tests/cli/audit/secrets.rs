//! What a service says reaches no terminal or file with a secret or an escape sequence in it.

use std::fs;

use super::gate::{all_output, members, with_settings};
use super::{assert_results, begin, shop};
use crate::program::spawn_with;

#[test]
fn a_failing_services_output_loses_every_value_that_it_was_given() {
    let folder = tempfile::tempdir().unwrap();
    let said = folder.path().join("said");
    let lines = [
        "redis+sentinel://:zq-sentinel@a:1,b:2/main or zq-sentinel",
        "jdbc:postgresql://h/db?user=u&password=zq-jdbc or zq-jdbc",
        "cookie zq-cookie, bearer zq-bearer, basic zq-basic",
        "body zq-body, write zq-write, query zq-query",
        "plain zq-plain, inherited zq-inherited, placeholder zq-placeholder",
        "command zq-command, option zq-option, file zq-dotenv",
        "lines zq-second zq-last zq-escaped",
        r"escaped zq-%C3%A4+b%2Fc zq-\u00e4 b\/c",
        "coloured zq-\u{1b}[31mplain\u{1b}[0m \u{1b}]0;title\u{7} \u{9b}2J the end",
    ];
    fs::write(&said, lines.join("\n")).unwrap();
    let line = format!(
        r#"audit --start 'A=zq-command cat {}; echo; echo $PGPASSWORD; false -x zq-option' --junit out.xml
        --path '/top?q=zq-query' --body '{{"user": {{"pin": "zq-body"}}}}'
        --write 'POST /price' --write-body 'to={{version}}&proof=zq-write'
        --header 'Cookie: theme=dark; id=zq-cookie' --header 'X-Who: Bearer zq-bearer'
        --header 'Authorization: Basic YW5uOnpxLWJhc2lj'
        --env 'B=redis+sentinel://:zq-sentinel@a:1,b:2/main' --env 'C=jdbc:postgresql://h/db?password=zq-jdbc'
        --env D=zq-plain --env 'E=x{{env.F}}' --env 'G=zq-ä b/c'"#,
        said.display()
    );
    let running = spawn_with(&line, |command| {
        let file = "H=\"zq-dotenv\" # a note\nJ='BEGIN\r\nzq-second\r\nzq-last'\nK=\"BEGIN\\nzq-escaped\"\n";
        fs::write(command.get_current_dir().unwrap().join(".env"), file).unwrap();
        command.env("F", "zq-placeholder").env("I", "zq-inherited");
    });
    let ended = running.end().exits(2).says("| cookie ***, bearer ***").says("the end").says("| ***\n");
    let written = [ended.file("out.xml"), ended.stdout, ended.stderr].concat();
    assert!(!written.contains("zq-") && !written.contains(['\u{1b}', '\u{9b}']), "{written}");
}

#[test]
fn keys_and_statements_carry_no_address_token_or_escape_into_reports() {
    let flags = "cold-start --junit out.xml --markdown out.md --env TENANT=zqtenant";
    let ended = begin(&shop::command("mutex careless"), flags).end().says("cart:***:***:***");
    let files = [all_output(&ended.path("out")), ended.file("out.xml"), ended.file("out.md")].concat();
    assert!(ended.stderr.contains("[J") && !ended.stderr.contains('\u{1b}'), "{}", ended.stderr);
    let written = [files, ended.stdout, ended.stderr].concat();
    assert_eq!(["zqann", "550e8400", "zqtenant"].into_iter().find(|secret| written.contains(secret)), None);
}

#[test]
fn a_cookie_is_given_decoded_and_a_deleted_one_is_not_sent_back() {
    let step = "[[sign_in.step]]\nrequest = 'POST /login'\nheader = ['X-XSRF-TOKEN: {cookie.XSRF-TOKEN}']\n";
    let form = "[[sign_in.step]]\nrequest = 'GET /form'\n";
    let settings = members("mutex members xsrf", shop::PASSWORD);
    let settings =
        settings.replace("[[sign_in.step]]\nrequest = \"POST /login\"\n", &format!("{form}{step}"));
    assert!(settings.contains("/form"));
    assert_results(&with_settings(&settings, "expiry"), &[("expiry", "not_applicable", "--fresh-for")]);
}
