//! libnd4j's description of an array.

mod words;

use crate::along::Along;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Dims, Layout, Order};

/// A layout with what libnd4j's packed shape info adds to it: the order letter, the element-wise
/// stride, and the view and empty flags. libnd4j has no 8-bit floats, and its complex types are
/// not supported, so those are errors.
///
/// A clone is the copy that keeps its strides.
///
/// ```
/// # use stridewise_core::dtype::DType;
/// # use stridewise_core::layout::Order;
/// # use stridewise_core::shape_info::ShapeInfo;
/// let info = ShapeInfo::new(&[2, 3], DType::Float32, Order::F)?;
/// assert_eq!(info.to_words(), [2, 2, 3, 1, 2, 8192, 1, 102]);
/// assert_eq!(ShapeInfo::from_words(&info.to_words())?, info);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeInfo {
    /// The extents and strides as written, whatever `empty_flag` says.
    written: Layout,
    order: Order,
    ews: i64,
    empty_flag: bool,
    view_flag: bool,
}

impl ShapeInfo {
    /// A dense array in `order`.
    pub fn new(shape: &[usize], dtype: DType, order: Order) -> Result<Self> {
        Self::checked(Layout::new(shape, dtype)?.contiguous(order), (1, order))
    }

    /// A single element of rank 0.
    pub fn scalar(dtype: DType) -> Result<Self> {
        Self::new(&[], dtype, Order::C)
    }

    /// A dense array of rank 1.
    pub fn vector(len: usize, dtype: DType) -> Result<Self> {
        Self::new(&[len], dtype, Order::C)
    }

    /// An array flagged as having no elements. `shape` may be `&[]`.
    pub fn empty(shape: &[usize], dtype: DType, order: Order) -> Result<Self> {
        Ok(Self { empty_flag: true, ..Self::new(shape, dtype, order)? })
    }

    /// An array with these strides, in elements. `order` holds unless the strides show another.
    pub fn with_strides(
        shape: &[usize],
        strides: &[isize],
        dtype: DType,
        order: Order,
    ) -> Result<Self> {
        let layout = Layout::with_strides(shape, strides, dtype)?;
        let stepping =
            if layout == layout.contiguous(order) { (1, order) } else { stepping(&layout, order) };
        Self::checked(layout, stepping)
    }

    fn checked(written: Layout, (ews, order): (i64, Order)) -> Result<Self> {
        words::dtype_bits(written.dtype())?;
        Ok(Self { empty_flag: written.size() == 0, view_flag: false, written, order, ews })
    }

    /// The copy that recomputes its strides, dense in its own order. It is no view.
    pub fn contiguous(&self) -> Self {
        Self { written: self.written.contiguous(self.order), ews: 1, view_flag: false, ..*self }
    }

    /// The copy with another dtype, and the same strides in elements.
    pub fn with_dtype(&self, dtype: DType) -> Result<Self> {
        words::dtype_bits(dtype)?;
        Ok(Self { written: self.written.with_dtype(dtype)?, ..*self })
    }

    /// The copy with the view flag set.
    pub fn view(&self) -> Self {
        Self { view_flag: true, ..self.clone() }
    }

    /// The sub-array of the listed axes, in the listed order.
    pub fn select(&self, axes: &[isize]) -> Result<Self> {
        let part = self.part(self.written.select(axes)?);
        Ok(Self { empty_flag: part.written.size() == 0 || self.is_empty_by_flag(), ..part })
    }

    /// The shape info that the sub-tensors spanning `axes` share, and where they lie. See
    /// [`Layout::along`].
    pub fn along(&self, axes: &[isize], keepdims: bool) -> Result<(Self, Along)> {
        let along = self.layout().along(axes, keepdims)?;
        Ok((self.part(along.layout().clone()), along))
    }

    fn part(&self, written: Layout) -> Self {
        let (ews, order) = stepping(&written, self.order);
        Self { written, order, ews, empty_flag: false, view_flag: false }
    }

    /// The layout of the elements. An array that only its flag makes empty has shape `[0]`.
    pub fn layout(&self) -> Layout {
        if self.is_empty_by_flag() {
            let dtype = self.written.dtype();
            return Layout::from_checked(dtype, Dims::from_elem(0, 1), Dims::from_elem(1, 1));
        }
        self.written.clone()
    }

    /// The order letter.
    pub fn order(&self) -> Order {
        self.order
    }

    /// The element-wise stride: the constant step that visits every element, or 0 if there is
    /// none. Foreign words keep theirs, which may be -1 for "unused".
    pub fn ews(&self) -> i64 {
        self.ews
    }

    /// Whether an extent is 0 or the empty flag is set.
    pub fn is_empty(&self) -> bool {
        self.empty_flag || self.written.size() == 0
    }

    /// Whether the view flag is set.
    pub fn is_view(&self) -> bool {
        self.view_flag
    }

    fn is_empty_by_flag(&self) -> bool {
        self.empty_flag && self.written.size() > 0
    }
}

impl Layout {
    /// This layout as libnd4j describes it. The order is `c` unless the strides show `f`.
    pub fn shape_info(&self) -> Result<ShapeInfo> {
        let is_dense = |&order: &Order| *self == self.contiguous(order);
        let order = [Order::C, Order::F].into_iter().find(is_dense).unwrap_or_default();
        ShapeInfo::with_strides(self.shape(), self.strides(), self.dtype(), order)
    }
}

/// The element-wise stride and the order of a view of an array in `parent` order.
fn stepping(layout: &Layout, parent: Order) -> (i64, Order) {
    let all = layout.shape().iter().zip(layout.strides());
    let axes: Dims<_> =
        all.map(|(&n, &step)| (n as i64, step as i64)).filter(|a| a.0 != 1).collect();
    let spans = |(extent, step): (i64, i64), (_, outer)| extent.checked_mul(step) == Some(outer);
    match axes[..] {
        [] => (1, parent),
        [(_, step)] => (step, parent),
        [.., (_, last)] if axes.windows(2).all(|pair| spans(pair[1], pair[0])) => (last, Order::C),
        [(_, first), ..] if axes.windows(2).all(|pair| spans(pair[0], pair[1])) => {
            (first, Order::F)
        }
        _ => (0, parent),
    }
}
