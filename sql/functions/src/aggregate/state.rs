//! The running state of an aggregate, and the one DataFusion aggregate that drives it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{FilterBuilder, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as FusionResult, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use drumlin_types::{Result, Type};

use crate::Typed;

/// The states of many groups. `groups` gives each row's group, and all of them are below `group_count`.
pub(crate) trait Accumulate: Send + Sync {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()>;

    /// Adds rows to the only group.
    fn update_one(&mut self, inputs: &[ArrayRef]) -> Result<()> {
        self.update(inputs, &vec![0; inputs[0].len()], 1)
    }

    /// Adds rows that [`Accumulate::state`] gave, as if their inputs came next.
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()>;

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>>;

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef>;

    fn memory_bytes(&self) -> usize;
}

type Create = dyn Fn(&[DataType]) -> Result<Box<dyn Accumulate>> + Send + Sync;

/// A kind of state. Two are equal if their names and types are.
#[derive(Clone)]
pub(crate) struct State {
    pub name: String,
    pub result: Type,
    create: Arc<Create>,
}

impl State {
    /// `create` gets the Arrow types of the inputs.
    pub fn new(
        name: impl Into<String>,
        result: Type,
        create: impl Fn(&[DataType]) -> Result<Box<dyn Accumulate>> + Send + Sync + 'static,
    ) -> State {
        State { name: name.into(), result, create: Arc::new(create) }
    }

    pub fn create(&self, inputs: &[DataType]) -> Result<Box<dyn Accumulate>> {
        (self.create)(inputs)
    }

    /// The states that `inputs` give, for `group_count` groups.
    pub fn states_of(&self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<Vec<ArrayRef>> {
        let mut states = self.create(&data_types(inputs))?;
        states.update(inputs, groups, group_count)?;
        states.state(EmitTo::All)
    }

    pub fn into_udaf(self, inputs: &[Typed]) -> AggregateUDF {
        let inputs = inputs.iter().map(|input| input.ty.arrow()).collect();
        Udaf { state: self, inputs, signature: Signature::user_defined(Volatility::Immutable) }.into()
    }
}

pub(crate) fn data_types(arrays: &[ArrayRef]) -> Vec<DataType> {
    arrays.iter().map(|array| array.data_type().clone()).collect()
}

struct Udaf {
    state: State,
    inputs: Vec<DataType>,
    signature: Signature,
}

impl Udaf {
    fn identity(&self) -> (&str, &Type, &[DataType]) {
        (&self.state.name, &self.state.result, &self.inputs)
    }

    fn driver(&self) -> Result<Driver> {
        Ok(Driver { states: self.state.create(&self.inputs)?, kind: self.state.clone() })
    }
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        &self.state.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> FusionResult<Vec<DataType>> {
        Ok(arg_types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> FusionResult<DataType> {
        Ok(self.state.result.arrow())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, args: StateFieldsArgs) -> FusionResult<Vec<FieldRef>> {
        let empty = self.state.create(&self.inputs)?.state(EmitTo::All)?;
        let field = |(index, ty)| Arc::new(Field::new(format!("{}[{index}]", args.name), ty, true));
        Ok(data_types(&empty).into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn Accumulator>> {
        let mut driver = self.driver()?;
        // The group exists even if no row comes.
        driver.states.update(&self.inputs.iter().map(arrow::array::new_empty_array).collect::<Vec<_>>(), &[], 1)?;
        Ok(Box::new(driver))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.driver()?))
    }
}

impl fmt::Debug for Udaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

impl PartialEq for Udaf {
    fn eq(&self, other: &Udaf) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Udaf {}

impl Hash for Udaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Both of DataFusion's accumulator interfaces over one [`Accumulate`].
struct Driver {
    states: Box<dyn Accumulate>,
    kind: State,
}

/// Calls `consume` with the rows that pass the filter.
fn with_passing<T>(
    arrays: &[ArrayRef],
    groups: &[usize],
    filter: Option<&BooleanArray>,
    consume: impl FnOnce(&[ArrayRef], &[usize]) -> Result<T>,
) -> Result<T> {
    let Some(filter) = filter else { return consume(arrays, groups) };
    let filter = if filter.null_count() > 0 { prep_null_mask_filter(filter) } else { filter.clone() };
    let predicate = FilterBuilder::new(&filter).build();
    let arrays = arrays.iter().map(|array| predicate.filter(array)).collect::<Result<Vec<_>, _>>()?;
    consume(&arrays, &filter.values().set_indices().map(|row| groups[row]).collect::<Vec<_>>())
}

impl GroupsAccumulator for Driver {
    fn update_batch(
        &mut self,
        inputs: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> FusionResult<()> {
        Ok(with_passing(inputs, groups, filter, |inputs, groups| self.states.update(inputs, groups, group_count))?)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> FusionResult<()> {
        Ok(with_passing(states, groups, filter, |states, groups| self.states.merge(states, groups, group_count))?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> FusionResult<ArrayRef> {
        Ok(self.states.finish(emit)?)
    }

    fn state(&mut self, emit: EmitTo) -> FusionResult<Vec<ArrayRef>> {
        Ok(self.states.state(emit)?)
    }

    fn supports_convert_to_state(&self) -> bool {
        true
    }

    fn convert_to_state(&self, inputs: &[ArrayRef], filter: Option<&BooleanArray>) -> FusionResult<Vec<ArrayRef>> {
        let rows: Vec<usize> = (0..inputs[0].len()).collect();
        Ok(with_passing(inputs, &rows, filter, |inputs, groups| self.kind.states_of(inputs, groups, rows.len()))?)
    }

    fn size(&self) -> usize {
        self.states.memory_bytes()
    }
}

impl Accumulator for Driver {
    fn update_batch(&mut self, inputs: &[ArrayRef]) -> FusionResult<()> {
        Ok(self.states.update_one(inputs)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> FusionResult<()> {
        Ok(self.states.merge(states, &vec![0; states[0].len()], 1)?)
    }

    fn evaluate(&mut self) -> FusionResult<ScalarValue> {
        ScalarValue::try_from_array(&self.states.finish(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> FusionResult<Vec<ScalarValue>> {
        self.states.state(EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        self.states.memory_bytes()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.name)
    }
}
