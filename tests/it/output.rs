//! Files as they reach a spreadsheet or a program.

use std::io::Read;

use crate::site::{Site, assert_has};

fn site() -> Site {
    let site = Site::with_ads("");
    site.load("campaigns", "account,id,name\na,7,\"=1+1,\"\"x\"\"\"\na,8,é漢<\n");
    site
}

const REPORT: &str = "report ads --account a --fields name,cost";

#[test]
fn text_never_runs_as_a_formula_but_exact_formats_keep_it() {
    let site = site();
    assert_eq!(site.rows(REPORT), ["\"'=1+1,\"\"x\"\"\",3.75", "é漢<,3.00"]);
    assert_eq!(
        site.rows(&format!("{REPORT} --format tsv --escape-formulas false"))[0],
        "\"=1+1,\"\"x\"\"\"\t3.75"
    );
    assert_eq!(site.rows("sql 'select -1.50'"), ["-1.50"]);
    assert_eq!(
        site.run(&format!("{REPORT} --format json --totals")),
        "[\n{\"name\":\"=1+1,\\\"x\\\"\",\"cost\":3.75},\n{\"name\":\"é漢<\",\"cost\":3.00},\n{\"name\":\"Total\",\"cost\":6.75}\n]\n"
    );
    assert_has(
        &site.run(&format!("{REPORT} --format xml")),
        "<field name=\"name\">é漢&lt;</field>",
    );
}

#[test]
fn encodings_lose_no_character_and_labels_follow_the_language() {
    let site = site();
    let bytes = |flags: &str| {
        site.command(&format!("{REPORT} --filter 'campaign eq 8' {flags}")).output().unwrap().stdout
    };
    assert_eq!(bytes("--encoding shift_jis"), b"name,cost\n&#233;\x8a\xbf<,3.00\n");
    assert_eq!(
        bytes("--encoding utf-8-bom --language ja"),
        "\u{feff}キャンペーン名,cost\né漢<,3.00\n".as_bytes()
    );
    assert!(bytes("--encoding utf-16le --language en").starts_with(b"\xff\xfeC\0a\0"));
    site.refuses(&format!("{REPORT} --format json --encoding shift_jis"), "encoding");
}

#[test]
fn a_files_name_chooses_its_format_and_a_failed_report_leaves_no_file() {
    let site = site();
    site.run(&format!("{REPORT} -o report.tsv.gz"));
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(site.folder().join("report.tsv.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    assert!(text.starts_with("name\tcost\n"));

    site.refuses("sql 'select cast(account as int) from stats' -o broken.csv", "Cannot cast");
    assert!(!site.folder().join("broken.csv").exists());
}
