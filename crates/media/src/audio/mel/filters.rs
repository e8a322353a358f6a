//! The triangles that sum a spectrum's bins into mels.

/// One mel's weights, for the bins from `first` on.
pub(super) struct Filter {
    pub first: usize,
    pub weights: Vec<f32>,
}

/// Whisper's: straight in hertz between corners on Slaney's scale, and each of the same area.
pub(super) fn slaney(mels: usize, rate: u32, fft_len: usize) -> Vec<Filter> {
    // The scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
    let step = 6.4f64.ln() / 27.0;
    let to_hertz = |mel: f64| match mel < 15.0 {
        true => mel * 200.0 / 3.0,
        false => 1000.0 * ((mel - 15.0) * step).exp(),
    };
    let top = 15.0 + (f64::from(rate) / 2.0 / 1000.0).ln() / step;
    let corners: Vec<_> = corners(0.0, top, mels).map(to_hertz).collect();
    let bins: Vec<_> = frequencies(rate, fft_len).collect();
    corners.windows(3).map(|three| triangle(three, 2.0 / (three[2] - three[0]), &bins)).collect()
}

/// Kaldi's: straight in mels, from 20 Hz, and each of height 1.
pub(super) fn kaldi(mels: usize, rate: u32, fft_len: usize) -> Vec<Filter> {
    let to_mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let corners: Vec<_> = corners(to_mel(20.0), to_mel(f64::from(rate) / 2.0), mels).collect();
    let bins: Vec<_> = frequencies(rate, fft_len).map(to_mel).collect();
    corners.windows(3).map(|three| triangle(three, 1.0, &bins)).collect()
}

fn corners(low: f64, high: f64, mels: usize) -> impl Iterator<Item = f64> {
    (0..mels + 2).map(move |corner| low + (high - low) * corner as f64 / (mels + 1) as f64)
}

/// Of each bin but the last, which lies on the last corner and so has no weight.
fn frequencies(rate: u32, fft_len: usize) -> impl Iterator<Item = f64> {
    (0..fft_len / 2).map(move |bin| bin as f64 * f64::from(rate) / fft_len as f64)
}

fn triangle(corners: &[f64], height: f64, bins: &[f64]) -> Filter {
    let &[left, centre, right] = corners else { unreachable!("a triangle has three corners") };
    let first = bins.partition_point(|&bin| bin <= left);
    let weight = |&bin: &f64| {
        let slopes = [(bin - left) / (centre - left), (right - bin) / (right - centre)];
        (height * slopes[0].min(slopes[1])) as f32
    };
    let weights = bins[first..].iter().take_while(|&&bin| bin < right).map(weight).collect();
    Filter { first, weights }
}
