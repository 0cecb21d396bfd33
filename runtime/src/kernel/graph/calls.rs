//! Evaluates calls, by inlining the closure or the helper function.

use std::mem::replace;
use std::rc::Rc;

use super::evaluator::{Evaluation, Evaluator};
use super::external::shorten_lifetime;
use super::symbolic::Value;
use crate::kernel::syntax::{Expression, External, Function, Pattern};
use crate::kernel::value::ExternalValue;

const MAX_CALL_DEPTH: usize = 64;

/// The variables of one call.
#[derive(Clone, Default)]
pub struct Frame<'a> {
    pub externals: Rc<[Value<'a>]>,
    pub locals: Vec<Value<'a>>,
    /// The variables that the call has declared and that are still in scope, in order. It can assign only to these.
    pub locals_in_scope: Vec<usize>,
}

pub struct Closure<'a> {
    parameters: &'static [Pattern],
    body: &'static Expression,
    /// A copy is exact, because no variable can change while a closure borrows it.
    environment: Frame<'a>,
}

impl<'a> Evaluator<'a> {
    pub fn create_closure(&self, parameters: &'static [Pattern], body: &'static Expression) -> Value<'a> {
        let environment = Frame { locals_in_scope: Vec::new(), ..self.frame.clone() };
        Value::Closure(Rc::new(Closure { parameters, body, environment }))
    }

    pub fn import_function<'b>(
        &self,
        function: &Function<'b>,
        convert: fn(ExternalValue<'b>) -> ExternalValue<'a>,
    ) -> Value<'a> {
        let externals = function.externals.iter().map(|external| match external {
            External::Constant(value) => self.import_external(convert(value.clone()), false),
            External::Capture(value) => self.import_external(convert(value.clone()), true),
            External::Helper(create_function) => Value::Helper(*create_function),
        });
        let locals = vec![Value::Undefined; function.local_count];
        let environment = Frame { externals: externals.collect(), locals, locals_in_scope: Vec::new() };
        Value::Closure(Rc::new(Closure { parameters: function.parameters, body: function.body, environment }))
    }

    pub fn call_function(&mut self, callee: &Value<'a>, arguments: Vec<Value<'a>>) -> Evaluation<Value<'a>> {
        match callee {
            Value::Closure(closure) => self.call_closure(closure, arguments),
            &Value::Helper(create_function) => {
                let address = create_function as usize;
                if !self.helpers.contains_key(&address) {
                    let helper = self.import_function(&create_function(), shorten_lifetime);
                    self.helpers.insert(address, helper);
                }
                self.call_function(&self.helpers[&address].clone(), arguments)
            }
            Value::Choice(choice) => self.evaluate_branches(choice.condition, &mut |evaluator, is_true| {
                evaluator.call_function(if is_true { &choice.if_true } else { &choice.if_false }, arguments.clone())
            }),
            _ => Err(self.create_error("only a closure or a helper function can be called")),
        }
    }

    fn call_closure(&mut self, closure: &Closure<'a>, arguments: Vec<Value<'a>>) -> Evaluation<Value<'a>> {
        if self.caller_frames.len() >= MAX_CALL_DEPTH {
            return Err(self.create_error(format_args!(
                "the call depth exceeds MAX_CALL_DEPTH ({MAX_CALL_DEPTH}); a recursion must end on a constant condition"
            )));
        }
        if arguments.len() != closure.parameters.len() {
            let (expected, found) = (closure.parameters.len(), arguments.len());
            return Err(self.create_error(format_args!("expected {expected} arguments, found {found}")));
        }
        let caller_frame = replace(&mut self.frame, closure.environment.clone());
        self.caller_frames.push(caller_frame);
        let result = self.evaluate_function_body(closure.parameters, arguments, closure.body);
        self.frame = self.caller_frames.pop().unwrap_or_default();
        result
    }
}
