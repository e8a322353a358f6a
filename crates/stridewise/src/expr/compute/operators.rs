//! The operators of [`Expr`], and its mathematical functions.

use std::ops;

use super::Operand;
use super::elementwise::{Elementwise, Function};
use super::function::{Binary, Unary};
use super::guarded::Guarded;
use super::sum::Sum;
use super::texts::Comparison;
use crate::expr::{Call, Expr};

/// One of Python's binary operators.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Operator {
    function: Binary,
    /// Python's methods for it: where the expression is on the left, and on the right.
    methods: [&'static str; 2],
}

macro_rules! operators {
    ($($name:ident $function:ident $method:literal $reflected:literal,)*) => {
        #[allow(missing_docs)]
        impl Operator {
            $(pub const $name: Self = Self { function: Binary::$function, methods: [$method, $reflected] };)*
        }
    };
}

operators! {
    AND And "__and__" "__rand__",
    OR Or "__or__" "__ror__",
    ADD Add "__add__" "__radd__",
    SUBTRACT Subtract "__sub__" "__rsub__",
    MULTIPLY Multiply "__mul__" "__rmul__",
    DIVIDE Divide "__truediv__" "__rtruediv__",
    FLOOR_DIVIDE FloorDivide "__floordiv__" "__rfloordiv__",
    REMAINDER Remainder "__mod__" "__rmod__",
}

macro_rules! comparisons {
    ($($name:ident $function:ident $method:literal $meaning:literal,)*) => {$(
        #[doc = concat!("Whether each element is ", $meaning, " `other`. Text is compared by its code points.")]
        pub fn $name(&self, other: impl Into<Operand>) -> Self {
            let other = other.into();
            let step = Comparison::new(Binary::$function, &other);
            self.then(Call::new($method).argument(other), step)
        }
    )*};
}

/// These and the operators `+ - * / % & | !` follow NumPy 2's dtypes and broadcasting within a row.
/// An integer that overflows or is divided by zero is an error, and a null gives a null, unless
/// [`is_null`](Self::is_null) on the other side of `&` or `|` decides the result alone. `+` also joins text.
///
/// ```
/// use stridewise::{Collator, Column, Field, Table, Tensor, col};
///
/// let counts = Column::from_tensor(Tensor::from_vec(vec![3_i32, -8, 40], &[3])?)?;
/// let table = Table::from_columns([("n", counts)])?;
/// let kept = (col("n") * 2).gt(0) & !col("n").equal(40);
/// let batch = Collator::new([("kept", Field::new().source(kept))])?.run(&table, None)?;
/// assert_eq!(batch.tensor("kept")?.as_slice::<bool>()?, [true, false, false]);
/// # Ok::<(), stridewise::Error>(())
/// ```
impl Expr {
    comparisons! {
        equal Equal "__eq__" "equal to",
        not_equal NotEqual "__ne__" "not equal to",
        lt Less "__lt__" "less than",
        le AtMost "__le__" "at most",
        gt Greater "__gt__" "greater than",
        ge AtLeast "__ge__" "at least",
    }

    /// The quotient, rounded down. `/` gives a float, and `%` has the sign of the divisor.
    pub fn floor_div(&self, divisor: impl Into<Operand>) -> Self {
        self.operate(Operator::FLOOR_DIVIDE, divisor.into(), false)
    }

    /// The absolute value.
    pub fn abs(&self) -> Self {
        self.unary("abs", Unary::Abs)
    }

    /// The natural logarithm. Integers give the narrowest float that holds them.
    pub fn log(&self) -> Self {
        self.unary("log", Unary::Log)
    }

    /// The natural logarithm of one more than each element.
    pub fn log1p(&self) -> Self {
        self.unary("log1p", Unary::Log1p)
    }

    /// The square root.
    pub fn sqrt(&self) -> Self {
        self.unary("sqrt", Unary::Sqrt)
    }

    /// Each element, but at least `low` and at most `high`. NaN stays NaN.
    pub fn clip(&self, low: Option<Operand>, high: Option<Operand>) -> Self {
        let bounds = [(Binary::Maximum, &low), (Binary::Minimum, &high)];
        let given = bounds.iter().filter_map(|(function, bound)| {
            Some(Function::Binary(*function, bound.as_ref()?.into()))
        });
        let step = Elementwise(given.collect());
        self.then(Call::new("clip").argument(low).argument(high), step)
    }

    /// `self operator other`, or `other operator self` if it `is_reflected`.
    #[doc(hidden)]
    pub fn operate(&self, operator: Operator, other: Operand, is_reflected: bool) -> Self {
        let call = Call::new(operator.methods[usize::from(is_reflected)]).argument(other.clone());
        if let Some(step) = Guarded::new(operator.function, self, &other) {
            return self.then(call, step);
        }
        let function = if is_reflected { Function::Reflected } else { Function::Binary };
        let numbers = Elementwise(vec![function(operator.function, (&other).into())]);
        match (operator.function, other) {
            (Binary::Add, Operand::Text(text)) => {
                self.then(call, Sum { numbers, constant: Some(text), is_reflected })
            }
            (Binary::Add, Operand::Expr(_)) => {
                self.then(call, Sum { numbers, constant: None, is_reflected })
            }
            _ => self.then(call, numbers),
        }
    }

    fn unary(&self, name: &'static str, function: Unary) -> Self {
        self.then(Call::new(name), Elementwise(vec![Function::Unary(function)]))
    }
}

macro_rules! binary_traits {
    ($($operation:ident $method:ident $operator:ident,)*) => {$(
        binary_traits!(@left $operation $method $operator: Expr, &Expr);
        binary_traits!(@right $operation $method $operator: i64, f64);
    )*};
    (@left $operation:ident $method:ident $operator:ident: $($left:ty),*) => {$(
        impl<T: Into<Operand>> ops::$operation<T> for $left {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.operate(Operator::$operator, other.into(), false)
            }
        }
    )*};
    (@right $operation:ident $method:ident $operator:ident: $($left:ty),*) => {$(
        impl ops::$operation<Expr> for $left {
            type Output = Expr;

            fn $method(self, expr: Expr) -> Expr {
                expr.operate(Operator::$operator, self.into(), true)
            }
        }
    )*};
}

binary_traits! {
    BitAnd bitand AND,
    BitOr bitor OR,
    Add add ADD,
    Sub sub SUBTRACT,
    Mul mul MULTIPLY,
    Div div DIVIDE,
    Rem rem REMAINDER,
}

impl ops::Add<Expr> for &str {
    type Output = Expr;

    fn add(self, expr: Expr) -> Expr {
        expr.operate(Operator::ADD, self.into(), true)
    }
}

impl ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("__neg__", Unary::Negate)
    }
}

impl ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        self.unary("__invert__", Unary::Invert)
    }
}
