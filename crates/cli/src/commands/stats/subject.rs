//! The figures of one tensor or column, for people and for scripts.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stridewise::Stats as Figures;

use crate::input::{Clips, Images};
use crate::shapes::Shapes;
use crate::terminal::numbers::{grouped, rounded, to_json};

const MAX_BINS: usize = 12;
const BAR_WIDTH: usize = 40;

/// A tensor or a column.
pub(super) struct Subject {
    pub name: String,
    dtype: String,
    pub shapes: Shapes,
    /// None for a type that we do not compute with.
    pub figures: Option<Figures>,
    /// If the figures are of decoded images, what their headers say.
    pub images: Option<Images>,
    /// The same, for audio.
    pub clips: Option<Clips>,
}

impl Subject {
    pub fn new(name: &str, dtype: impl ToString, shapes: Shapes, figures: Option<Figures>) -> Self {
        let dtype = dtype.to_string();
        Self { name: name.to_owned(), dtype, shapes, figures, images: None, clips: None }
    }

    /// One line, or a title and then a line for each channel.
    pub fn lines(&self) -> Vec<Vec<String>> {
        let title = vec![self.name.clone(), self.dtype.clone(), self.shapes.to_string()];
        let Some(figures) = &self.figures else { return vec![title] };
        let columns: [Vec<String>; 6] = [
            figures.count().into_iter().map(|count| grouped(count as usize)).collect(),
            figures.nan_count().into_iter().map(|count| grouped(count as usize)).collect(),
            figures.mean().into_iter().map(rounded).collect(),
            figures.std().into_iter().map(rounded).collect(),
            figures.min().into_iter().map(rounded).collect(),
            figures.max().into_iter().map(rounded).collect(),
        ];
        let line = |start: Vec<String>, channel: usize| {
            start.into_iter().chain(columns.iter().map(|cells| cells[channel].clone())).collect()
        };
        if !figures.is_per_channel() {
            return vec![line(title, 0)];
        }
        let channel = |at| line(vec![format!("  channel {at}"), String::new(), String::new()], at);
        [title].into_iter().chain((0..columns[0].len()).map(channel)).collect()
    }

    pub fn json(&self, is_column: bool) -> Value {
        let mut json =
            json!({ "name": self.name, "dtype": self.dtype, "shape": self.shapes.common() });
        if is_column {
            self.shapes.describe(&mut json);
            let lengths = self.shapes.lengths.iter();
            json["lengths"] =
                lengths.map(|(length, rows)| json!({ "length": length, "rows": rows })).collect();
        }
        if let Some(images) = &self.images {
            json["images"] = images.json();
        }
        if let Some(clips) = &self.clips {
            json["null_rows"] = clips.nulls.into();
            json["audio"] = clips.json();
        }
        let Some(figures) = &self.figures else { return json };
        let fields: [(_, Vec<Value>); 6] = [
            ("count", figures.count().into_iter().map(Value::from).collect()),
            ("nan_count", figures.nan_count().into_iter().map(Value::from).collect()),
            ("mean", figures.mean().into_iter().map(to_json).collect()),
            ("std", figures.std().into_iter().map(to_json).collect()),
            ("min", figures.min().into_iter().map(to_json).collect()),
            ("max", figures.max().into_iter().map(to_json).collect()),
        ];
        for (key, mut values) in fields {
            json[key] =
                if figures.is_per_channel() { values.into() } else { values.swap_remove(0) };
        }
        json
    }
}

/// Bins of equal width: the lengths in each, its count of rows, and its bar.
pub(super) fn histogram(lengths: &BTreeMap<usize, usize>) -> Vec<Vec<String>> {
    let (Some(&least), Some(&most)) = (lengths.keys().next(), lengths.keys().next_back()) else {
        return Vec::new();
    };
    let width = (most - least + 1).div_ceil(MAX_BINS);
    let bin = |first: usize| {
        let last = most.min(first + width - 1);
        (first, last, lengths.range(first..=last).map(|(_, rows)| rows).sum::<usize>())
    };
    let bins: Vec<_> = (least..=most).step_by(width).map(bin).collect();
    let fullest = bins.iter().map(|bin| bin.2).max().unwrap_or(1);
    let line = |(first, last, rows): (usize, usize, usize)| {
        let label = if first == last { first.to_string() } else { format!("{first}..{last}") };
        vec![label, grouped(rows), "█".repeat((rows * BAR_WIDTH).div_ceil(fullest))]
    };
    bins.into_iter().map(line).collect()
}
