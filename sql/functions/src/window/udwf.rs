//! The one DataFusion window function, which runs a closure over each whole partition.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as FusionResult;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};
use drumlin_types::Result;

type Compute = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// Two functions are equal if their names and results are.
pub(super) fn new(name: String, result: DataType, compute: Arc<Compute>) -> Arc<WindowUDF> {
    Arc::new(Udwf { name, result, compute, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

#[derive(Clone)]
struct Udwf {
    name: String,
    result: DataType,
    compute: Arc<Compute>,
    signature: Signature,
}

impl WindowUDFImpl for Udwf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> FusionResult<Vec<DataType>> {
        Ok(arg_types.to_vec())
    }

    fn field(&self, args: WindowUDFFieldArgs) -> FusionResult<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.result.clone(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> FusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator(self.compute.clone(), self.result.clone())))
    }
}

impl fmt::Debug for Udwf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Udwf {
    fn eq(&self, other: &Udwf) -> bool {
        (&self.name, &self.result) == (&other.name, &other.result)
    }
}

impl Eq for Udwf {}

impl Hash for Udwf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

struct Evaluator(Arc<Compute>, DataType);

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, columns: &[ArrayRef], rows: usize) -> FusionResult<ArrayRef> {
        if rows == 0 { Ok(new_empty_array(&self.1)) } else { Ok(self.0(columns)?) }
    }
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Evaluator").field(&self.1).finish()
    }
}
