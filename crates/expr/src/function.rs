//! What Shukei's own SQL functions share.

use datafusion::common::DataFusionError;

/// Why a report cannot be right, in words that name only its own fields and so are safe to show
/// to whoever asked for it.
#[derive(Debug, Clone)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for DataFusionError {
    fn from(refusal: Refusal) -> Self {
        Self::External(Box::new(refusal))
    }
}

/// Implements DataFusion's function trait for a type with `signature`, `output` and `evaluate`.
macro_rules! scalar_function {
    ($type:ty, $name:literal) => {
        impl datafusion::logical_expr::ScalarUDFImpl for $type {
            fn name(&self) -> &str {
                $name
            }

            fn signature(&self) -> &datafusion::logical_expr::Signature {
                use datafusion::logical_expr::{Signature, Volatility};
                static ANY: std::sync::LazyLock<Signature> =
                    std::sync::LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
                &ANY
            }

            fn return_type(&self, arguments: &[DataType]) -> datafusion::common::Result<DataType> {
                Ok(self.output(arguments))
            }

            fn invoke_with_args(
                &self,
                call: datafusion::logical_expr::ScalarFunctionArgs,
            ) -> datafusion::common::Result<datafusion::logical_expr::ColumnarValue> {
                let arguments =
                    call.args.iter().map(|argument| argument.to_array(call.number_rows));
                let arguments = arguments.collect::<datafusion::common::Result<Vec<_>>>()?;
                Ok(self.evaluate(&arguments, call.number_rows)?.into())
            }
        }

        impl $type {
            pub fn call(
                self,
                arguments: Vec<datafusion::logical_expr::Expr>,
            ) -> datafusion::logical_expr::Expr {
                datafusion::logical_expr::ScalarUDF::new_from_impl(self).call(arguments)
            }
        }
    };
}

pub(crate) use scalar_function;
