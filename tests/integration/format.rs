//! Every release must open the data folders of the releases before it.

use std::process::Command;

use crate::harness::{Server, Sql};

const FOLDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/format");
const RELATIONS: [&str; 9] =
    ["encodings", "texts", "indexes", "hilbert", "morton", "partitioned", "keyed", "evens", "totals"];

/// Each has a key, a partition or an index of its own that rules out most of its table.
const SEARCHES: [&str; 13] = [
    "indexes WHERE for_minmax * 2 = 600",
    "indexes WHERE for_set = 501",
    "indexes WHERE for_bloom = 501",
    "indexes WHERE hasToken(for_tokens, 'needle')",
    "indexes WHERE for_ngrams LIKE '%eedl%'",
    "indexes WHERE hasToken(by_word, 'needle')",
    "indexes WHERE hasAllTokens(by_string, ARRAY['needle'], 'splitByString')",
    "indexes WHERE hasAllTokens(by_ngram, ARRAY['eed'], 'ngrams(3)')",
    "indexes WHERE hasAllTokens(by_value, ARRAY['m needle x'], 'array')",
    "texts WHERE hasAllTokens(templates, ARRAY['all', 'slowly'])",
    "hilbert WHERE y = 5",
    "morton WHERE x = 5",
    "partitioned WHERE day = '2026-02-02'",
];

#[test]
fn a_folder_of_format_1_holds_what_its_script_makes() {
    let (mut old, new) = (Server::start(), Server::start());
    old.kill();
    std::fs::remove_dir_all(old.data()).unwrap();
    assert!(
        Command::new("cp").arg("-R").arg(format!("{FOLDERS}/folder-1")).arg(old.data()).status().unwrap().success()
    );
    old.restart();
    let (mut kept, mut made) = (old.connect(), new.connect());
    include_str!("../format/make.sql").split(";\n").for_each(|statement| made.run(statement));

    for search in SEARCHES {
        let (sql, table) = (format!("SELECT * FROM {search} ORDER BY 1, 2"), search.split(' ').next().unwrap());
        let found = kept.text(&sql);
        let read = kept.number("SELECT read_rows FROM system.query_log ORDER BY event_time DESC LIMIT 1");
        assert!(read * 2 < kept.number(&format!("SELECT count(*) FROM {table}")), "{read} rows read for {search}");
        assert!(!found.is_empty() && found == made.text(&sql), "{search}");
    }
    assert_eq!(kept.refusal("INSERT INTO keyed (id, name) VALUES (500, 'name 7')"), "23505");
    assert_eq!(
        old.config().user("reader").password("reader").connect(postgres::NoTls).unwrap().rows("TABLE evens").len(),
        42
    );

    // Once as they are, and once after this release has merged them with parts of its own.
    for change in ["", "INSERT INTO encodings TABLE encodings; INSERT INTO texts TABLE texts", "VACUUM FULL"] {
        kept.run(change);
        made.run(change);
        for relation in RELATIONS {
            let [mut kept, mut made] = [&mut kept, &mut made].map(|client| client.rows(&format!("TABLE {relation}")));
            kept.sort();
            made.sort();
            assert!(!kept.is_empty() && kept == made, "{relation} differs after {change:?}");
        }
    }
}
