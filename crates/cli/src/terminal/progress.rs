//! A bar on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use stridewise::Result;
use stridewise::internal::checkpoint;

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
        let template = format!("{verb} [{{wide_bar}}] {{percent:>3}}%  {amount}  {{eta}} left");
        let style = ProgressStyle::with_template(&template).expect("the template is valid");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self(bar)
    }

    /// Records work done, and fails if the user wants no more.
    pub fn advance(&self, amount: usize) -> Result<()> {
        self.0.inc(amount as u64);
        checkpoint()
    }
}
