//! A bar on standard error, if that is a terminal.

use std::fmt::Write;
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use stridewise::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_store::traffic::traffic;

/// Bytes arrive between the steps of the work too, so the bar is drawn this often.
const REDRAW: Duration = Duration::from_millis(200);

/// Dropping it clears the line.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub fn of_rows(verb: &'static str, total: usize) -> Self {
        Self::new(verb, total, "{human_pos}/{human_len} rows")
    }

    pub fn of_files(verb: &'static str, total: usize) -> Self {
        Self::new(verb, total, "{human_pos}/{human_len} files")
    }

    pub fn of_bytes(verb: &'static str, total: usize) -> Self {
        Self::new(verb, total, "{decimal_bytes}/{decimal_total_bytes}")
    }

    fn new(verb: &'static str, total: usize, amount: &str) -> Self {
        // A warning should not wait for the end of a long run.
        super::tell_warnings();
        let template =
            format!("{verb} [{{wide_bar}}] {{percent:>3}}%  {amount}{{traffic}}  {{eta}} left");
        let style = ProgressStyle::with_template(&template).expect("the template is valid");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.progress_chars("=> ").with_key("traffic", write_traffic))
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        Self(bar)
    }

    /// Records work done, and fails if the user wants no more.
    pub fn advance(&self, amount: usize) -> Result<()> {
        self.0.inc(amount as u64);
        checkpoint()
    }
}

/// The bytes that have come from URLs and gone to them, if any have.
fn write_traffic(_: &ProgressState, line: &mut dyn Write) {
    let traffic = traffic();
    for (nbytes, verb) in [(traffic.bytes_read, "fetched"), (traffic.bytes_written, "sent")] {
        if nbytes > 0 {
            _ = write!(line, "  {} {verb}", DecimalBytes(nbytes));
        }
    }
}
