//! The same data, saved in each ordinary way, gives the same rows or a message that says why not.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use parquet::arrow::ArrowWriter;
use rand::prelude::*;
use shukei_formats::read::{Input, ReadOptions, ReadSummary, read};
use shukei_formats::write::{FileWriter, Heading, RowSink, WriteOptions, cell_texts};
use shukei_model::{FileFormat, Project, Zone};

const DAILY: &str =
    "{columns: {day: date, campaign: text, clicks: int, cost: decimal(2)}, time: day}";
const UNDATED: &str = "{columns: {campaign: text, clicks: int, cost: decimal(2)}}";
const CLEAN: &str =
    "day,campaign,clicks,cost\n2025-07-08,Total care,25881,1234.50\n2025-07-13,秋のセール,,0.75\n";

fn strict(project: &Project) -> ReadOptions<'_> {
    static UTC: Zone = Zone::UTC;
    static NOTHING_SET: BTreeMap<String, String> = BTreeMap::new();
    ReadOptions {
        table: &project.tables["t"],
        zone: &UTC,
        set: &NOTHING_SET,
        max_bad_rows: 0,
        has_spare_core: true,
    }
}

fn load(table: &str, bytes: &[u8]) -> Result<(Vec<Vec<String>>, ReadSummary), String> {
    let project = Project::parse(&format!("tables: {{t: {table}}}"), &|_| None).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let options = strict(&project);
    let mut rows = Vec::new();
    let summary = read(&Input::open(file.path()).unwrap(), options, &mut |block| {
        rows.extend(cell_texts(block.batch.columns()).unwrap());
        ControlFlow::Continue(())
    });
    summary.map(|summary| (rows, summary)).map_err(|error| error.to_string())
}

fn rows(table: &str, text: impl AsRef<[u8]>) -> Vec<String> {
    let loaded = load(table, text.as_ref())
        .unwrap_or_else(|error| panic!("{error}, in:\n{}", String::from_utf8_lossy(text.as_ref())));
    loaded.0.iter().map(|row| row.join(",")).collect()
}

fn refusal(table: &str, text: impl AsRef<[u8]>) -> String {
    load(table, text.as_ref()).expect_err("it was read")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_ordinary_way_of_saving_gives_the_clean_rows() {
    let utf16 = |text: &str| {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let google = "Campaign report\n\"July 8, 2025 - July 31, 2025\"\nDay\tCampaign\tCTR\tClicks\tCost\n\
                  Jul 8, 2025\tTotal care\t3.2%\t\"25,881\"\t\"$1,234.50\"\nJul 13, 2025\t秋のセール\t --\t --\t0.75\n\
                  Jul 8, 2025\tTotal: Account\t3.2%\t\"25,881\"\t\"1,234.50\"\nTotal: Campaigns\t --\t3.2%\t\"25,881\"\t\"1,235.25\"\n";
    let (first, second) = CLEAN.split_at(30);
    let variants: Vec<Vec<u8>> = vec![
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\n\n,,,\n").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace(',', ", ").into(),
        CLEAN.replace(',', "|").into(),
        CLEAN.replace("day,campaign", " DAY ,Campaign").into(),
        format!("sep=,\nAds,,,\nMade on:,2025-08-01,,\n\n{CLEAN}\n©2025 An ad platform\n").into(),
        format!("{CLEAN}day,campaign,clicks,cost\n,合計,25881,1235.25\n").into(),
        CLEAN.replace("2025-07-08", "7/8/2025").replace("2025-07-13", "7/13/2025").into(),
        CLEAN.replace("2025-07-08", "08/07/25 0:00").replace("2025-07-13", "13/07/25 0:00").into(),
        "day;campaign;clicks;cost\n08.07.2025;Total care;25.881;1.234,50 €\n13.07.2025;秋のセール;null;0,75 €\n".into(),
        "cost,,campaign,cost,day,clicks\n1234.5,x,Total care,9,20250708,25881.0\n.75,x,秋のセール,9,2025/7/13,N/A\n".into(),
        "{\"day\":\"2025-07-08\",\"campaign\":\"Total care\",\"clicks\":25881,\"cost\":1.2345e3}\n\n{\"Cost\":0.75,\"Day\":\"2025-07-13\",\"campaign\":\"\\u79cbのセール\",\"more\":[1]}".into(),
        CLEAN.replace("1234.50", "１，２３４．５").into(),
        utf16(google),
        gzip(CLEAN),
        [gzip(first), gzip(second)].concat(),
    ];
    let expected = rows(DAILY, CLEAN);
    assert_eq!(expected, ["2025-07-08,Total care,25881,1234.50", "2025-07-13,秋のセール,,0.75"]);
    for variant in variants {
        assert_eq!(rows(DAILY, &variant), expected, "{}", String::from_utf8_lossy(&variant));
    }
    let shift_jis = encoding_rs::SHIFT_JIS.encode(CLEAN).0;
    assert_eq!(
        rows(&DAILY.replace("time:", "file: {encoding: shift_jis}, time:"), &shift_jis),
        expected
    );
    assert!(
        refusal(DAILY, &shift_jis).contains("line 3: the text is not in the expected encoding")
    );
    assert!(rows(DAILY, "day,campaign,clicks,cost\n").is_empty());
}

#[test]
fn totals_are_left_out_but_a_campaign_called_total_is_data() {
    let names = |body: &str| {
        load(UNDATED, format!("campaign,status,clicks,cost\n{body}").as_bytes())
            .unwrap()
            .0
            .iter()
            .map(|row| row[0].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names("a,on,1,2\nb,on,2,3\nTotal,,3,5\n"), ["a", "b"]);
    assert_eq!(names("a,on,1,2\nb,on,2,3\nTotal,all,3,5\n"), ["a", "b"]);
    assert_eq!(names("合計,--,3,5\na,on,1,2\nb,on,2,3\n"), ["a", "b"]);
    assert_eq!(names("a,on,1,2\n --,Total: Search,9,9\n --,Total: Account,9,9\n"), ["a"]);
    assert_eq!(names("a,on,1,2\nb,on,2,3\nGesamt: Konto,on,3,5\n"), ["a", "b"]);
    assert_eq!(names("a,on,1,2\nb,on,2,3\n,,3,5\n"), ["a", "b"]);
    assert_eq!(names("a,on,1,2\nb,on,2,3\n,,4,4\n"), ["a", "b", ""]);
    assert_eq!(
        names("a,on,1,2\na Total,,1,2\nBrand Total,on,2,3\nGrand Total,,3,5\n"),
        ["a", "Brand Total"]
    );
    assert_eq!(names("a,on,1,2\nTotal,on,7,9\nb,on,2,3\n"), ["a", "Total", "b"]);
    assert_eq!(names("a,on,1,2\nTotal: Brand,on,7,9\n"), ["a", "Total: Brand"]);
    assert_eq!(names(",on,1,2\na,on,1,2\n"), ["", "a"]);
    assert!(
        refusal(UNDATED, "campaign,clicks,cost\na,1,2\nTotal,7,9\n")
            .contains("`file: {totals: true}`")
    );

    let meta = "Reporting starts,campaign,clicks,cost\n2025-07-01,,3,5\n2025-07-01,a,1,2\n2025-07-01,b,2,3\n";
    assert_eq!(rows(UNDATED, meta), ["a,1,2.00", "b,2,3.00"]);
}

#[test]
fn what_is_ambiguous_names_the_setting_that_settles_it() {
    let dates = "day,campaign,clicks,cost\n01/02/2025,a,1,1\n";
    assert!(refusal(DAILY, dates).contains("`format: \"%d/%m/%Y\"`"));
    assert_eq!(rows(DAILY, format!("01/02/2025 - 14/02/2025\n{dates}")), ["2025-02-01,a,1,1.00"]);
    assert!(
        refusal(UNDATED, "campaign\tclicks\tcost\na\t1\t25.881\nb\t1\t119\n")
            .contains("`file: {decimal: comma}`")
    );
    assert!(
        refusal(UNDATED, "campaign,clicks,cost\na,1,$10\nb,1,£5\n")
            .contains("needs a `currency` column")
    );
    assert_eq!(
        rows(&DAILY.replace("day: date", "day: {type: date, format: '%d/%m/%Y'}"), dates),
        ["2025-02-01,a,1,1.00"]
    );
    assert!(
        refusal(UNDATED, "campaign;clicks;cost\na;1;1.234\n").contains("`file: {decimal: comma}`")
    );
}

#[test]
fn a_fault_is_named_with_its_line_column_and_value() {
    for (last_row, advice) in [
        ("2025-07-14,b,many,1", "line 4: `clicks` (int) is \"many\""),
        ("2025-07-14,b,1.5,1", "expected a whole number"),
        ("2025-07-14,b,123456789012345678901,1", "declare the column as `text`"),
        ("2025-07-14,b,1.23457E+11,1", "lost its last digits"),
        ("2025-02-30,b,1,1", "`day` (date) is \"2025-02-30\""),
        (",b,1,1", "`day` is empty"),
        ("2025-07-14,b,1", "line 4: the row has 3 cells"),
        ("2025-07-14,b,c,1,1", "line 4: the row has 5 cells"),
        ("2025-07-14,b,1,\"1", "line 4: a quote opens here"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let error = refusal(DAILY, format!("{CLEAN}{last_row}\n").replace('\n', line_end));
            assert!(error.contains(advice), "{error}");
        }
    }
    assert!(
        refusal(DAILY, CLEAN.replace("clicks", "klicks"))
            .contains("no column `clicks`; did you mean `klicks`?")
    );
    let whole = gzip(CLEAN);
    assert!(refusal(DAILY, &whole[..whole.len() - 5]).contains("cut short"));
}

#[test]
fn extra_places_are_rounded_and_counted() {
    let (rows, summary) =
        load(UNDATED, b"campaign,clicks,cost,more\na,1,0.125,x\nb,1,2.50,x\n").unwrap();
    assert_eq!(
        (&*rows[0][2], summary.rounded, Vec::from_iter(summary.left_out)),
        ("0.13", 1, vec!["more".to_owned()])
    );
}

#[test]
fn what_is_written_reads_back_the_same_in_every_format() {
    const TABLE: &str = "{columns: {day: date, campaign: text, clicks: int, cost: decimal(2), at: timestamp, live: bool, rate: float}}";
    let mut rng = StdRng::seed_from_u64(1);
    let mut lines = String::new();
    for _ in 0..9000 {
        let name: String = (0..rng.random_range(0..6))
            .map(|_| {
                *["a", "\"", ",", "\n", "\t", "é", "漢", "<", "&", " ", "_x0041_"]
                    .choose(&mut rng)
                    .unwrap()
            })
            .collect();
        let row = serde_json::json!({
            "day": shukei_model::date_of_day(rng.random_range(0..30_000)).to_string(),
            "campaign": name,
            "clicks": rng.random_ratio(9, 10).then(|| rng.random::<i64>() >> rng.random_range(0..64)),
            "cost": format!("{}.{:02}", rng.random_range(-9999..9999), rng.random_range(0..100)),
            "at": jiff::Timestamp::from_second(rng.random_range(0..2_000_000_000)).unwrap().to_string(),
            "live": rng.random::<bool>(),
            "rate": f64::from(rng.random::<i16>()) / 64.0,
        });
        lines += &format!("{row}\n");
    }
    let project = Project::parse(&format!("tables: {{t: {TABLE}}}"), &|_| None).unwrap();
    let schema = shukei_formats::table_schema(&project.tables["t"]);
    let headings = Heading::all_of(&schema);
    let mut source = tempfile::NamedTempFile::new().unwrap();
    source.write_all(lines.as_bytes()).unwrap();
    let expected = load(TABLE, lines.as_bytes()).unwrap().0;

    for format in
        [FileFormat::Csv, FileFormat::Tsv, FileFormat::Jsonl, FileFormat::Parquet, FileFormat::Xlsx]
    {
        let mut bytes = Vec::new();
        let mut file = FileWriter::new(
            &mut bytes,
            &headings,
            None,
            WriteOptions { format, escape_formulas: false, ..Default::default() },
        )
        .unwrap();
        let options = strict(&project);
        read(&Input::open(source.path()).unwrap(), options, &mut |block| {
            file.rows(block.batch.columns()).unwrap();
            ControlFlow::Continue(())
        })
        .unwrap();
        file.finish().unwrap();
        let got = load(TABLE, &bytes).unwrap().0;
        assert_eq!(got.len(), expected.len(), "{format:?}");
        got.iter()
            .zip(&expected)
            .for_each(|(got, expected)| assert_eq!(got, expected, "{format:?}"));
    }
}

#[test]
fn a_pivots_subtotals_are_left_out_and_an_audience_called_all_is_not() {
    let table = "{columns: {campaign: text, device: text, clicks: int}}";
    let pivot =
        "campaign,device,clicks\nAll,All,35\nA,All,30\nA,Phone,10\nA,PC,20\nB,All,5\nB,PC,5\n";
    assert_eq!(rows(table, pivot), ["A,Phone,10", "A,PC,20", "B,PC,5"]);
    assert_eq!(
        rows(table, pivot.replace("All,All,35\n", "").replace("B,All,5", "B,All,6")).len(),
        5
    );
}

#[test]
fn a_point_before_a_last_zero_beside_whole_numbers_may_group_thousands() {
    let table = "{columns: {name: text, clicks: decimal(3)}}";
    assert!(refusal(table, "name,clicks\na,1.200\nb,950\n").contains("thousands or a fraction"));
    assert_eq!(rows(table, "name,clicks\na,1.234\nb,950\n"), ["a,1.234", "b,950.000"]);
}

#[test]
fn an_all_row_that_may_be_a_sum_by_chance_is_neither_dropped_nor_counted_unasked() {
    let table = |file: &str| {
        format!(
            "{{columns: {{audience: text, clicks: int, leads: int, ctr: float}}, file: {{{file}}}}}"
        )
    };
    let by_chance = "audience,clicks,leads,ctr\nAll,900,2,1.5\nYoung,400,1,1.25\nOld,300,1,2.5\n";
    assert!(refusal(&table(""), by_chance).contains("line 2: `All` here may be a name"));
    assert_eq!(rows(&table("totals: false"), by_chance).len(), 3);
    assert_eq!(rows(&table("totals: true"), by_chance).len(), 2);
    assert_eq!(rows(&table(""), by_chance.replace("900,2", "900,3")).len(), 3);
    assert_eq!(rows(&table(""), by_chance.replace("900", "700")).len(), 2);
}

#[test]
fn a_long_file_of_json_lines_keeps_its_order_its_late_keys_and_its_line_numbers() {
    let table = "{columns: {n: int, note: text}}";
    let line = |n| match n % 9_000 {
        8_999 => format!("{{\"other{n}\": 1, \"Note\": \"x\", \"n\": {n}}}\r\n"),
        _ => format!("{{\"n\": {n}, \"padding\": \"{:99}\"}}\n", ""),
    };
    let text: String = (0..30_000).map(line).collect();
    let expected =
        (0..30_000).map(|n| format!("{n},{}", if n % 9_000 == 8_999 { "x" } else { "" }));
    assert!(rows(table, &text).into_iter().eq(expected));
    assert!(
        refusal(table, text + "\n{\"n\": 1} x").contains("line 30002: this is not one JSON object")
    );
}

fn parquet_of(name: &str, column: ArrayRef) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([(name, column)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_parquet_files_unsigned_numbers_are_read_as_far_as_an_int_goes() {
    let file = |last: u64| parquet_of("n", Arc::new(UInt64Array::from(vec![7, last])));
    let table = "{columns: {n: int}}";
    assert_eq!(rows(table, file(i64::MAX as u64)), ["7", "9223372036854775807"]);
    let error = refusal(table, file(1 << 63));
    assert!(error.contains("line 2") && error.contains("9223372036854775808"), "{error}");
}

#[test]
fn a_parquet_files_texts_stay_as_they_are_but_an_empty_one_is_no_account() {
    let file = |texts: &[&str]| parquet_of("name", Arc::new(StringArray::from(texts.to_vec())));
    let table = "{columns: {name: text}, account: name}";
    assert_eq!(rows(table, file(&["--", "null", "a b"])), ["--", "null", "a b"]);
    let error = refusal(table, file(&["a", ""]));
    assert!(error.contains("line 2: `name` is empty"), "{error}");
}
