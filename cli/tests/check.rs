//! `weir check` and `weir schema`.

mod command;

use std::fs;

use command::{Folder, repository, savings};

const RULES: &str = "\
resources:
  login:
    limits:
      - { rate: 10/s, burst: 20, key: ip }
    breaker: { failure_rate: 0.5, open_for: 1min }
";

fn check(name: &str, content: impl AsRef<[u8]>) -> command::Ran {
    Folder::new().with(name, content).run(&["check", name])
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_spelt() {
    let clean = check("rules.yaml", RULES);
    assert!(
        clean.succeeded && clean.stdout.contains("10/s") && clean.stdout.contains("50%"),
        "{}",
        clean.stdout
    );

    let respelt = RULES.replace("10/s", "10 / sec").replace("0.5", "50%").replace("1min", "1m");
    for content in savings(RULES).into_iter().chain([respelt.into(), format!("---\n# Ours.\n{RULES}").into()])
    {
        assert_eq!(check("rules.yaml", content).stdout, clean.stdout);
    }
    let json = r#"{"resources": {"login": {
        "limits": [{"rate": "10/s", "burst": 20, "key": "ip"}], "breaker": {"failure_rate": 0.5, "open_for": "1min"}}}}"#;
    for content in savings(json) {
        assert_eq!(check("rules.json", content).stdout, clean.stdout.replace(".yaml", ".json"));
    }
}

#[test]
fn a_fault_gives_the_file_the_place_and_what_was_meant() {
    for (content, parts) in [
        (
            RULES.replace("burst", "brust").into_bytes(),
            &["resources.login.limits[0]", "line 4", "did you mean `burst`?"][..],
        ),
        (RULES.replace("1min", "60").into(), &["resources.login.breaker.open_for", "with its unit"]),
        (RULES.replace("20", "2.5").into(), &["resources.login.limits[0].burst", "a whole number from 0"]),
        (RULES.replace("- {", "{").into(), &["resources.login.limits", "begin each with a dash"]),
        (
            b"resources:\n  api:\n    breaker:\n".into(),
            &["resources.api.breaker: there is nothing under it", "{}"],
        ),
        (RULES.replace("key: ip", "key: ").into(), &["resources.login.limits[0].key: there is nothing"]),
        (RULES.replace("ip }", "ip").into(), &["line "]),
        (format!("{RULES}  login: {{}}\n").into(), &["login", "line 6"]),
        (format!("{RULES}---\n{RULES}").into(), &["document"]),
        ([RULES.as_bytes(), b"# caf\xe9\n"].concat(), &["line 6 is not UTF-8"]),
        (b"# Nothing yet.\n".into(), &["is empty"]),
        (vec![b'#'; 5 << 20], &["at most 4 MiB"]),
    ] {
        let ran = check("rules.yaml", content);
        assert!(
            !ran.succeeded && ran.stdout.is_empty() && ran.stderr.starts_with("error: rules.yaml: "),
            "{parts:?}"
        );
        assert!(parts.iter().all(|part| ran.stderr.contains(part)), "{parts:?} is not in: {}", ran.stderr);
    }
    assert!(Folder::new().run(&["check", "missing.yaml"]).stderr.starts_with("error: missing.yaml: "));
}

#[test]
fn a_key_that_looks_like_a_number_is_text() {
    let ran = check(
        "rules.yaml",
        "resources: { 404: { access: { deny: [007, 123e4567, 99999999999999999999999] } } }",
    );
    assert!(ran.succeeded && ran.stdout.contains("\"404\""), "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn aliases_cannot_blow_a_small_file_up() {
    let names = vec!["name"; 5_000].join(", ");
    let mut file = format!("resources:\n  first: &big {{ access: {{ deny: [{names}] }} }}\n");
    file.extend((0..9_000).map(|index| format!("  r{index}: *big\n")));
    assert!(!check("rules.yaml", file).succeeded);
}

#[test]
fn a_warning_does_not_fail_the_check() {
    let ran = check("rules.yaml", "limits: { spare: { rate: 1/s } }");
    assert!(ran.succeeded);
    assert_eq!(ran.stderr, "warning: rules.yaml: limits.spare: no resource uses this limit\n");
}

#[test]
fn a_parameter_in_another_routers_spelling_is_a_warning() {
    for (matches, warning) in [
        ("path: '/users/:id/cancel'", Some("match.path: `:id` matches only that very text")),
        ("path_prefix: '/users/{id}/'", None),
        (
            "path_prefix: '/users/[slug]/'",
            Some(
                "match.path_prefix: `[slug]` matches only that very text; a parameter is a whole segment, written {slug}",
            ),
        ),
        ("path: '/files/{name}.csv'", Some("written {name}")),
        ("path: '/users/<int:id>'", Some("`<int:id>`")),
        ("path: '/v1/jobs:cancel'", None),
    ] {
        let said = check("rules.yaml", format!("resources: {{ api: {{ match: {{ {matches} }} }} }}")).stderr;
        assert!(warning.map_or(said.is_empty(), |warning| said.contains(warning)), "{matches}: {said}");
    }
}

#[test]
fn the_published_schema_is_the_one_that_the_types_give() {
    let published = fs::read_to_string(repository().join("docs/rules.schema.json")).unwrap();
    assert!(Folder::new().run(&["schema"]).stdout == published, "run `make schema`");
}
