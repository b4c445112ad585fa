//! The parts of a workbook other than its cells.

use std::io::{self, Write};
use std::sync::LazyLock;

const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const PACKAGE: &str = "http://schemas.openxmlformats.org/package/2006";
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const CONTENT: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml";
const MOST_PLACES: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Style {
    General,
    Date,
    Timestamp,
    /// A whole number with no separators.
    Code,
    /// With separators and this many places.
    Number(usize),
}

impl Style {
    const COUNT: usize = 5 + MOST_PLACES;
    /// Aligned left. The one after it is aligned right, for figures.
    pub const HEADER: usize = 2 * Self::COUNT;

    /// Its position in `styles.xml`, where each style stands again in bold for the total row.
    pub fn index(self, is_total: bool) -> usize {
        let plain = match self {
            Self::General => 0,
            Self::Date => 1,
            Self::Timestamp => 2,
            Self::Code => 3,
            Self::Number(places) => 4 + places.min(MOST_PLACES),
        };
        plain + usize::from(is_total) * Self::COUNT
    }
}

static STYLES: LazyLock<String> = LazyLock::new(|| {
    const FIRST_OWN_FORMAT: usize = 163;
    let numbers = (0..=MOST_PLACES).map(|places| format!("#,##0.{}", "0".repeat(places)));
    let codes = ["yyyy\\-mm\\-dd", "yyyy\\-mm\\-dd\\ hh:mm:ss", "0"]
        .map(String::from)
        .into_iter()
        .chain(numbers);
    let formats: String = (codes.zip(FIRST_OWN_FORMAT + 1..))
        .map(|(code, id)| {
            format!("<numFmt numFmtId=\"{id}\" formatCode=\"{}\"/>", code.trim_end_matches('.'))
        })
        .collect();
    let cells = |look: &str| -> String {
        let style = |index: usize| {
            let id = if index == 0 { 0 } else { FIRST_OWN_FORMAT + index };
            let stands_left = (1..=Style::Code.index(false)).contains(&index);
            format!(
                "<xf numFmtId=\"{id}\"{look}{}",
                if stands_left { "><alignment horizontal=\"left\"/></xf>" } else { "/>" }
            )
        };
        (0..Style::COUNT).map(style).collect()
    };
    format!(
        "{DECLARATION}<styleSheet xmlns=\"{MAIN}\"><numFmts count=\"{}\">{formats}</numFmts>\
         <fonts count=\"2\"><font><sz val=\"11\"/><name val=\"Calibri\"/></font>\
         <font><b/><sz val=\"11\"/><name val=\"Calibri\"/></font></fonts>\
         <fills count=\"3\"><fill><patternFill patternType=\"none\"/></fill>\
         <fill><patternFill patternType=\"gray125\"/></fill>\
         <fill><patternFill patternType=\"solid\"><fgColor rgb=\"FFDDE5F0\"/></patternFill></fill></fills>\
         <borders count=\"2\"><border/><border><left/><right/><top style=\"thin\"/><bottom/></border></borders>\
         <cellStyleXfs count=\"1\"><xf/></cellStyleXfs><cellXfs count=\"{}\">{}{}\
         <xf fontId=\"1\" fillId=\"2\"><alignment horizontal=\"left\"/></xf>\
         <xf fontId=\"1\" fillId=\"2\"><alignment horizontal=\"right\"/></xf></cellXfs>\
         <cellStyles count=\"1\"><cellStyle name=\"Normal\" xfId=\"0\" builtinId=\"0\"/></cellStyles></styleSheet>",
        Style::COUNT - 1,
        Style::HEADER + 2,
        cells(""),
        cells(" fontId=\"1\" borderId=\"1\""),
    )
});

/// Everything before the first row: a frozen header, and the columns' widths.
pub(super) fn sheet_start(widths: &[usize], out: &mut Vec<u8>) -> io::Result<()> {
    write!(
        out,
        "{DECLARATION}<worksheet xmlns=\"{MAIN}\"><sheetPr><pageSetUpPr fitToPage=\"1\"/></sheetPr>\
         <sheetViews><sheetView workbookViewId=\"0\">\
         <pane ySplit=\"1\" topLeftCell=\"A2\" activePane=\"bottomLeft\" state=\"frozen\"/>\
         </sheetView></sheetViews><cols>"
    )?;
    for (width, column) in widths.iter().zip(1..) {
        let width = (width + 2).clamp(8, 60);
        write!(
            out,
            "<col min=\"{column}\" max=\"{column}\" width=\"{width}\" customWidth=\"1\"/>"
        )?;
    }
    out.write_all(b"</cols><sheetData>")
}

/// Everything after the last row. It prints one page wide.
pub(super) const SHEET_END: &[u8] = b"</sheetData><pageSetup fitToHeight=\"0\"/></worksheet>";

pub(super) fn around_sheets(sheets: usize) -> [(&'static str, String); 5] {
    let each = |part: &dyn Fn(usize) -> String| (1..=sheets).map(part).collect::<String>();
    let relations = |list: String| {
        format!(
            "{DECLARATION}<Relationships xmlns=\"{PACKAGE}/relationships\">{list}</Relationships>"
        )
    };
    let relation = |id: usize, kind: &str, target: &str| {
        format!("<Relationship Id=\"rId{id}\" Type=\"{RELATIONS}/{kind}\" Target=\"{target}\"/>")
    };
    let content = |path: &str, kind: &str| {
        format!("<Override PartName=\"/xl/{path}.xml\" ContentType=\"{CONTENT}.{kind}+xml\"/>")
    };
    let types = format!(
        "{DECLARATION}<Types xmlns=\"{PACKAGE}/content-types\"><Default Extension=\"rels\" \
         ContentType=\"application/vnd.openxmlformats-package.relationships+xml\"/>\
         <Default Extension=\"xml\" ContentType=\"application/xml\"/>{}{}{}</Types>",
        content("workbook", "sheet.main"),
        content("styles", "styles"),
        each(&|sheet| content(&format!("worksheets/sheet{sheet}"), "worksheet")),
    );
    let workbook = format!(
        "{DECLARATION}<workbook xmlns=\"{MAIN}\" xmlns:r=\"{RELATIONS}\">\
         <bookViews><workbookView/></bookViews><sheets>{}</sheets></workbook>",
        each(&|sheet| {
            let name = if sheet == 1 { "Report".to_owned() } else { format!("Report {sheet}") };
            format!("<sheet name=\"{name}\" sheetId=\"{sheet}\" r:id=\"rId{sheet}\"/>")
        }),
    );
    let sheet_relations =
        each(&|sheet| relation(sheet, "worksheet", &format!("worksheets/sheet{sheet}.xml")));
    [
        ("[Content_Types].xml", types),
        ("_rels/.rels", relations(relation(1, "officeDocument", "xl/workbook.xml"))),
        ("xl/workbook.xml", workbook),
        (
            "xl/_rels/workbook.xml.rels",
            relations(sheet_relations + &relation(sheets + 1, "styles", "styles.xml")),
        ),
        ("xl/styles.xml", STYLES.clone()),
    ]
}
