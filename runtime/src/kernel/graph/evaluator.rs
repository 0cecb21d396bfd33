//! The partial evaluator's state, and its dispatch on the kinds of expression.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::assignment::Projection;
use super::builder::NodeBuilder;
use super::calls::Frame;
use super::cells::CellShape;
use super::control_flow::ControlScope;
use super::external::ColumnSet;
use super::node::NodeId;
use super::symbolic::Value;
use super::{Failure, KernelSignature};
use crate::kernel::syntax::{Builtin, Expression, Function, SourceLocation};
use crate::kernel::value::ScalarType;

/// These bound the time and the memory that a kernel with very long loops takes to be refused.
const MAX_NODE_COUNT: usize = 200_000;
const MAX_EVALUATION_STEPS: usize = 4_000_000;

/// Why an expression has no value.
pub enum Interrupt {
    /// No execution gets past the expression, because it exits early or fails.
    Diverged,
    /// The kernel cannot be evaluated, for this reason.
    Error(String),
}

pub type Evaluation<T> = Result<T, Interrupt>;

pub struct Evaluator<'a> {
    pub radius: Vec<usize>,
    pub cell_shape: CellShape,
    pub component_types: Vec<ScalarType>,
    pub nodes: NodeBuilder,
    pub columns: RefCell<ColumnSet<'a>>,
    pub failures: Vec<Failure>,
    pub frame: Frame<'a>,
    pub caller_frames: Vec<Frame<'a>>,
    pub scope: ControlScope<'a>,
    /// The helper functions that have been called, by the address of the function that creates their tree.
    pub helpers: FxHashMap<usize, Value<'a>>,
    /// The location of the latest expression that has one.
    pub location: SourceLocation,
    step_count: Cell<usize>,
}

impl<'a> Evaluator<'a> {
    pub fn new(signature: &KernelSignature, component_types: Vec<ScalarType>) -> Self {
        let nodes = NodeBuilder::default();
        let always = nodes.create_bool(true);
        Self {
            radius: signature.radius.clone(),
            cell_shape: CellShape::from_descriptor(&signature.cell_type),
            component_types,
            nodes,
            columns: RefCell::default(),
            failures: Vec::new(),
            frame: Frame::default(),
            caller_frames: Vec::new(),
            scope: ControlScope::new(always, always, 0),
            helpers: FxHashMap::default(),
            location: "its start",
            step_count: Cell::new(0),
        }
    }

    /// Returns the components of each field's next value.
    pub fn evaluate_kernel(
        &mut self,
        kernel: &Function<'a>,
        signature: &KernelSignature,
    ) -> Evaluation<Vec<Vec<NodeId>>> {
        let kernel = self.import_function(kernel, |value| value);
        let KernelSignature { field_count, constant_count, .. } = *signature;
        let cells = if signature.is_single_field {
            Rc::new(vec![self.call_function(&kernel, vec![Value::Point, Value::Neighbourhood(0)])?])
        } else {
            let fields = Value::from_items((0..field_count).map(Value::Neighbourhood).collect());
            let constants = (field_count..field_count + constant_count).map(Value::Neighbourhood);
            let result =
                self.call_function(&kernel, vec![Value::Point, fields, Value::from_items(constants.collect())])?;
            self.expect_list(&result)?
        };
        if cells.len() != field_count {
            return Err(self.create_error(format_args!("expected {field_count} results, found {}", cells.len())));
        }
        let mut outputs = Vec::new();
        for cell in cells.iter() {
            let mut components = Vec::new();
            self.flatten_cell(cell, &self.cell_shape, &mut components)?;
            if !components.iter().map(|&node| self.nodes.get_type(node)).eq(self.component_types.iter().copied()) {
                return Err(self.create_error("the result does not have the type of the grid's cells"));
            }
            outputs.push(components);
        }
        Ok(outputs)
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Evaluation<Value<'a>> {
        self.count_work(1)?;
        match *expression {
            Expression::External(index) => Ok(self.frame.externals[index].clone()),
            Expression::Local(local) => Ok(self.frame.locals[local].clone()),
            Expression::List(items) => Ok(Value::from_items(self.evaluate_all(items)?)),
            Expression::Struct(fields, base) => self.evaluate_struct(fields, base),
            Expression::Field(container, name) => {
                let container = self.evaluate(container)?;
                self.get_field(&container, name)
            }
            Expression::Index(container, index, location) => {
                let container = self.evaluate(container)?;
                let index = self.evaluate(index)?;
                self.location = location;
                self.index_value(&container, &index)
            }
            Expression::Dereference(operand) => {
                let operand = self.evaluate(operand)?;
                self.dereference(&operand)
            }
            Expression::Let(ref pattern, initialiser) => {
                let value = initialiser.map_or(Ok(Value::Undefined), |initialiser| self.evaluate(initialiser))?;
                self.bind_pattern(pattern, value)?;
                Ok(Value::create_unit())
            }
            Expression::Assign(target, source) => {
                let value = self.evaluate(source)?;
                self.assign_value(target, value)?;
                Ok(Value::create_unit())
            }
            Expression::Block(statements) => {
                let local_count = self.frame.locals_in_scope.len();
                let result = statements.iter().try_fold(Value::create_unit(), |_, statement| self.evaluate(statement));
                self.drop_locals(local_count);
                result
            }
            Expression::If(condition, if_true, if_false) => {
                let condition = self.evaluate(condition)?;
                self.evaluate_branches(self.expect_scalar(&condition)?, &mut |evaluator, is_true| {
                    evaluator.evaluate(if is_true { if_true } else { if_false })
                })
            }
            Expression::For(ref pattern, items, body) => {
                let items = self.evaluate(items)?;
                self.evaluate_loop(pattern, &items, body)?;
                Ok(Value::create_unit())
            }
            Expression::Break => Err(self.record_break()),
            Expression::Continue => Err(self.record_continue()),
            Expression::Return(result) => {
                let result = self.evaluate(result)?;
                Err(self.record_return(result))
            }
            Expression::Closure(parameters, body) => Ok(self.create_closure(parameters, body)),
            Expression::Call(callee, arguments) => {
                let callee = self.evaluate(callee)?;
                let arguments = self.evaluate_all(arguments)?;
                self.call_function(&callee, arguments)
            }
            Expression::Builtin(Builtin::IterMut, [array], location) => {
                self.location = location;
                let place = self.evaluate_dereferenced_place(array)?;
                self.create_mutable_iterator(place)
            }
            Expression::Builtin(builtin, operands, location) => {
                let operands = self.evaluate_all(operands)?;
                self.location = location;
                self.apply_builtin(builtin, &operands)
            }
        }
    }

    fn evaluate_all(&mut self, expressions: &[Expression]) -> Evaluation<Vec<Value<'a>>> {
        let mut values = Vec::with_capacity(expressions.len());
        for expression in expressions {
            values.push(self.evaluate(expression)?);
        }
        Ok(values)
    }

    fn evaluate_struct(
        &mut self,
        fields: &[(&'static str, Expression)],
        base: Option<&Expression>,
    ) -> Evaluation<Value<'a>> {
        let mut values = Vec::new();
        for (name, field) in fields {
            values.push((*name, self.evaluate(field)?));
        }
        let Some(base) = base else {
            return Ok(Value::from_fields(values));
        };
        let mut result = self.evaluate(base)?;
        for (name, value) in values {
            self.replace_part(&mut result, &[Projection::Field(name)], value)?;
        }
        Ok(result)
    }

    /// Records that the kernel panics here if `condition` holds. It diverges if that is always so.
    pub fn record_failure(&mut self, condition: NodeId, message: &'static str) -> Evaluation<()> {
        let constant = self.nodes.get_constant(condition);
        if constant.is_some_and(|constant| constant.bits == 0) {
            return Ok(());
        }
        let condition = self.nodes.and(self.compute_reach_condition(), condition);
        self.failures.push(Failure { condition, message, location: self.location });
        if constant.is_some() { Err(Interrupt::Diverged) } else { Ok(()) }
    }

    /// Returns the value of an integer that decides a count. `subject` names it in an error.
    pub fn require_constant(&self, node: NodeId, subject: &str) -> Evaluation<i128> {
        if let Some(constant) = self.nodes.get_constant(node) {
            return Ok(constant.to_integer());
        }
        // Where the captures make the code unreachable, the count may be invalid, as in `if n > 0 { .. 0..n - 1 .. }`.
        if self.nodes.get_present_value(self.compute_reach_condition()).is_some_and(|is_reached| is_reached.bits == 0) {
            return Err(Interrupt::Diverged);
        }
        match self.nodes.get_present_value(node) {
            Some(value) => Ok(value.to_integer()),
            None => Err(self.create_error(format_args!(
                "{subject} depends on a cell, the position or the step; loop to a constant bound, and `break` early"
            ))),
        }
    }

    pub fn count_work(&self, step_count: usize) -> Evaluation<()> {
        self.step_count.set(self.step_count.get().saturating_add(step_count));
        if self.step_count.get() > MAX_EVALUATION_STEPS || self.nodes.count_nodes() > MAX_NODE_COUNT {
            return Err(self.create_size_error());
        }
        Ok(())
    }

    #[cold]
    fn create_size_error(&self) -> Interrupt {
        self.create_error(format_args!(
            "unrolling its loops exceeds MAX_NODE_COUNT ({MAX_NODE_COUNT}) operations or MAX_EVALUATION_STEPS \
             ({MAX_EVALUATION_STEPS}); shorten them, or use a closure without `kernel!`"
        ))
    }

    pub fn create_error(&self, reason: impl Display) -> Interrupt {
        Interrupt::Error(format!("cannot evaluate the kernel at {}: {reason}", self.location))
    }
}
