//! Refuses lanes that would have to go on for ever with nothing to give, where that can be known.

use stridewise_core::error::{Result, bail, error};

use super::buffer::Buffer;
use super::pipeline::Pipeline;
use crate::order::{Kind, Plan};

pub(super) fn check(pipeline: &Pipeline, plan: &Plan) -> Result<()> {
    let lanes = plan.lanes();
    let units = |source: usize| plan.extents[source].units();
    let Some(weights) = &plan.division.weights else {
        let rows: usize = (0..plan.extents.len()).map(units).sum();
        if rows < lanes {
            bail!(Value, "{}", too_few(rows, lanes));
        }
        return check_lengths(pipeline, plan);
    };
    for (number, source) in pipeline.sources.iter().enumerate() {
        if units(number) < lanes && weights.iter().any(|(_, weights)| weights[number] > 0.0) {
            return Err(source.blame(error!(Value, "{}", too_few(units(number), lanes))));
        }
    }
    check_lengths(pipeline, plan)
}

fn too_few(rows: usize, lanes: usize) -> String {
    format!(
        "{rows} rows leave a share empty among {lanes} lanes, and that lane could not go on: use more \
         rows, or fewer lanes or ranks"
    )
}

/// Refuses a lane whose rows are all in memory, and have nothing to fill a pack or a budget with.
fn check_lengths(pipeline: &Pipeline, plan: &Plan) -> Result<()> {
    let options = &plan.options;
    let must_fill = options.max_tokens.is_some() || options.pack_to.is_some();
    if !must_fill || plan.extents.iter().any(|extent| extent.kind != Kind::Memory) {
        return Ok(());
    }
    let has_elements = |lane: usize| -> Result<bool> {
        for (source, share) in plan.shares(lane).iter().enumerate() {
            let rows = pipeline.sources[source].in_memory().expect("every source is");
            let run = plan.sweep(source, share, 0);
            let slices = plan.sequence(source, &run)?.slices(run.units.clone());
            let samples = Buffer::samples_in_memory(plan, (source, rows), &run, &slices)?;
            let measures = &rows.held.sizes.measures;
            let has_size =
                |&sample: &usize| measures.iter().any(|measure| measure.sizes[sample] > 0.0);
            if rows.held.pending.is_some() || samples.iter().any(has_size) {
                return Ok(true);
            }
        }
        Ok(false)
    };
    for lane in 0..plan.lanes() {
        if !has_elements(lane)? {
            bail!(
                Value,
                "every row of lane {lane} of {} is empty, so nothing fills a batch",
                plan.lanes()
            );
        }
    }
    Ok(())
}
