//! Takes the console's chart library out of its crate, so that the binary serves it itself.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=console");
    let tags = plotly::Plot::offline_js_sources();
    let first = tags.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    let script = first.ok_or("plotly gave no script")?.0;
    let file = File::create(Path::new(&std::env::var("OUT_DIR")?).join("plotly.js.gz"))?;
    let mut packed = GzEncoder::new(file, Compression::default());
    packed.write_all(script.as_bytes())?;
    Ok(packed.finish().map(drop)?)
}
