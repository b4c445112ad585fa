//! What a mail says, as text and as HTML. Whatever came from a user stays text in both.

use std::fmt::Write;

/// A report's first rows.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Preview {
    pub headings: Vec<String>,
    /// By column, whether it holds figures.
    pub figures: Vec<bool>,
    pub rows: Vec<Vec<String>>,
    pub total: Option<Vec<String>>,
}

pub struct Attachment {
    pub name: String,
    pub media_type: String,
    pub content: Vec<u8>,
}

#[derive(Default)]
pub struct Letter {
    pub subject: String,
    pub title: String,
    /// Labelled lines under the title.
    pub facts: Vec<(&'static str, String)>,
    pub preview: Option<Preview>,
    pub paragraphs: Vec<String>,
    /// A button's words and address.
    pub link: Option<(&'static str, String)>,
    pub attachment: Option<Attachment>,
}

impl Letter {
    pub(crate) fn text(&self) -> String {
        let mut text = format!("{}\n\n", self.title);
        self.facts.iter().for_each(|(label, value)| _ = writeln!(text, "{label}: {value}"));
        if let Some(preview) = &self.preview {
            let rows =
                || std::iter::once(&preview.headings).chain(&preview.rows).chain(&preview.total);
            let width =
                |cell: &str| cell.chars().map(|c| 1 + usize::from(c >= '\u{2e80}')).sum::<usize>();
            let widths: Vec<usize> = (0..preview.headings.len())
                .map(|column| rows().map(|row| width(&row[column])).max().unwrap_or(0))
                .collect();
            for row in rows() {
                text.push('\n');
                for ((cell, room), is_figure) in row.iter().zip(&widths).zip(&preview.figures) {
                    let padding = " ".repeat(room - width(cell));
                    text.extend(if *is_figure {
                        [&padding, cell, "  "]
                    } else {
                        [cell.as_str(), &padding, "  "]
                    });
                }
                text.truncate(text.trim_end_matches(' ').len());
            }
            text.push('\n');
        }
        self.paragraphs.iter().for_each(|paragraph| _ = writeln!(text, "\n{paragraph}"));
        self.link.iter().for_each(|(words, url)| _ = writeln!(text, "\n{words}: {url}"));
        text
    }

    /// Styles are inline, since many mail programs drop a style sheet.
    pub(crate) fn html(&self) -> String {
        let mut html = format!(
            "<!doctype html>\n<html><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\"></head>\n\
             <body style=\"margin:0;padding:24px;background:#fff;color:#1f2937;font:15px/1.5 system-ui,sans-serif\">\n\
             <h1 style=\"margin:0 0 8px;font-size:20px\">{}</h1>\n<p style=\"margin:0 0 16px;color:#4b5563\">",
            escape(&self.title)
        );
        self.facts
            .iter()
            .for_each(|(label, value)| _ = writeln!(html, "{label}: <b>{}</b><br>", escape(value)));
        html += "</p>\n";
        if let Some(preview) = &self.preview {
            html += "<div style=\"overflow-x:auto\"><table cellpadding=\"7\" style=\"border-collapse:collapse;font-size:14px;white-space:nowrap\">\n";
            let mut row = |cells: &[String], tag: &str, style: &str| {
                let _ = write!(html, "<tr style=\"{style}\">");
                for (cell, is_figure) in cells.iter().zip(&preview.figures) {
                    let _ = write!(
                        html,
                        "<{tag} align=\"{}\">{}</{tag}>",
                        if *is_figure { "right" } else { "left" },
                        escape(cell)
                    );
                }
                html += "</tr>\n";
            };
            row(&preview.headings, "th", "background:#eef2f7");
            preview
                .rows
                .iter()
                .for_each(|cells| row(cells, "td", "border-bottom:1px solid #e5e7eb"));
            preview.total.iter().for_each(|cells| row(cells, "td", "font-weight:bold"));
            html += "</table></div>\n";
        }
        self.paragraphs
            .iter()
            .for_each(|paragraph| _ = writeln!(html, "<p>{}</p>", escape(paragraph)));
        if let Some((words, url)) = &self.link {
            let style = "display:inline-block;padding:10px 18px;border-radius:6px;background:#1d4ed8;color:#fff;text-decoration:none";
            let _ =
                writeln!(html, "<p><a href=\"{}\" style=\"{style}\">{words}</a></p>", escape(url));
        }
        html + "</body></html>\n"
    }
}

fn escape(text: &str) -> std::borrow::Cow<'_, str> {
    if !text.contains(['&', '<', '>', '"']) {
        return text.into();
    }
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .into()
}
