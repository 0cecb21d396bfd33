//! Turns branches, loops and early exits into selects.
//!
//! A branch on a varying condition evaluates both sides. `return`, `break` and `continue` save their condition and
//! state, and end the path with `Interrupt::Diverged`. The saved states are merged where their paths resume.

use std::mem::{replace, take};

use super::evaluator::{Evaluation, Evaluator, Interrupt};
use super::node::NodeId;
use super::symbolic::Value;
use crate::kernel::syntax::{Expression, Pattern};

/// The state of the innermost loop or call.
pub struct ControlScope<'a> {
    /// The condition on which the kernel enters this scope.
    entry_condition: NodeId,
    /// The condition on which the current expression is reached from the entry. Being relative, it keeps a scope's
    /// selects independent of the branches around it.
    path_condition: NodeId,
    /// The number of variables in scope at the entry.
    outer_local_count: usize,
    returns: Vec<PathState<'a>>,
    breaks: Vec<PathState<'a>>,
    continues: Vec<PathState<'a>>,
}

/// The condition of a path, with its result or with the list of its variables.
struct PathState<'a> {
    condition: NodeId,
    value: Value<'a>,
}

impl ControlScope<'_> {
    pub fn new(entry_condition: NodeId, path_condition: NodeId, outer_local_count: usize) -> Self {
        let (returns, breaks, continues) = Default::default();
        Self { entry_condition, path_condition, outer_local_count, returns, breaks, continues }
    }
}

/// Converts a divergence to `None`.
fn catch_divergence<T>(result: Evaluation<T>) -> Evaluation<Option<T>> {
    match result {
        Err(Interrupt::Diverged) => Ok(None),
        other => other.map(Some),
    }
}

impl<'a> Evaluator<'a> {
    /// Returns the condition on which the kernel reaches the current expression.
    pub fn compute_reach_condition(&self) -> NodeId {
        self.nodes.and(self.scope.entry_condition, self.scope.path_condition)
    }

    /// Ends the scope of all variables but the first `local_count`.
    pub fn drop_locals(&mut self, local_count: usize) {
        for local in self.frame.locals_in_scope.drain(local_count..) {
            self.frame.locals[local] = Value::Undefined;
        }
    }

    fn save_state(&self, local_count: usize) -> PathState<'a> {
        let locals = self.frame.locals_in_scope[..local_count].iter().map(|&local| self.frame.locals[local].clone());
        PathState { condition: self.scope.path_condition, value: Value::from_items(locals.collect()) }
    }

    fn restore_state(&mut self, state: &PathState<'a>) -> Evaluation<()> {
        let values = self.expect_list(&state.value)?;
        self.drop_locals(values.len());
        for (&local, value) in self.frame.locals_in_scope.iter().zip(values.iter()) {
            self.frame.locals[local] = value.clone();
        }
        self.scope.path_condition = state.condition;
        Ok(())
    }

    /// Joins paths whose conditions exclude each other. It diverges if there are none.
    fn merge_paths(&self, mut paths: Vec<PathState<'a>>) -> Evaluation<PathState<'a>> {
        let mut merged = paths.pop().ok_or(Interrupt::Diverged)?;
        for path in paths.iter().rev() {
            merged.value = self.merge_values(path.condition, &path.value, &merged.value)?;
            merged.condition = self.nodes.or(path.condition, merged.condition);
        }
        Ok(merged)
    }

    /// Calls `evaluate_branch` with each value that `condition` can have, and merges the results and the variables.
    pub fn evaluate_branches(
        &mut self,
        condition: NodeId,
        evaluate_branch: &mut dyn FnMut(&mut Self, bool) -> Evaluation<Value<'a>>,
    ) -> Evaluation<Value<'a>> {
        if let Some(constant) = self.nodes.get_constant(condition) {
            return evaluate_branch(self, constant.bits != 0);
        }
        let local_count = self.frame.locals_in_scope.len();
        let initial_state = self.save_state(local_count);
        let mut branches = Vec::new();
        let mut has_early_exit = false;
        for (is_true, branch_condition) in [(true, condition), (false, self.nodes.not(condition))] {
            self.restore_state(&initial_state)?;
            let path_condition = self.nodes.and(initial_state.condition, branch_condition);
            self.scope.path_condition = path_condition;
            if let Some(result) = catch_divergence(evaluate_branch(self, is_true))? {
                has_early_exit |= self.scope.path_condition != path_condition;
                branches.push((result, self.save_state(local_count)));
            }
        }
        let (mut result, mut state) = branches.pop().ok_or(Interrupt::Diverged)?;
        if let Some((true_result, true_state)) = branches.pop() {
            result = self.merge_values(condition, &true_result, &result)?;
            state.value = self.merge_values(condition, &true_state.value, &state.value)?;
            state.condition = if has_early_exit {
                self.nodes.or(true_state.condition, state.condition)
            } else {
                initial_state.condition
            };
        }
        self.restore_state(&state)?;
        Ok(result)
    }

    /// Returns the enclosing scope, which the caller must restore.
    fn enter_scope(&mut self) -> ControlScope<'a> {
        let local_count = self.frame.locals_in_scope.len();
        let scope = ControlScope::new(self.compute_reach_condition(), self.nodes.create_bool(true), local_count);
        replace(&mut self.scope, scope)
    }

    pub fn evaluate_function_body(
        &mut self,
        parameters: &[Pattern],
        arguments: Vec<Value<'a>>,
        body: &Expression,
    ) -> Evaluation<Value<'a>> {
        for (parameter, argument) in parameters.iter().zip(arguments) {
            self.bind_pattern(parameter, argument)?;
        }
        let outer_scope = self.enter_scope();
        let result = self.evaluate(body);
        let mut scope = replace(&mut self.scope, outer_scope);
        if let Some(value) = catch_divergence(result)? {
            scope.returns.push(PathState { condition: scope.path_condition, value });
        }
        Ok(self.merge_paths(scope.returns)?.value)
    }

    pub fn evaluate_loop(&mut self, pattern: &Pattern, items: &Value<'a>, body: &Expression) -> Evaluation<()> {
        let sequence = self.convert_to_sequence(items)?;
        let outer_scope = self.enter_scope();
        let local_count = self.scope.outer_local_count;
        let result = (0..sequence.length).try_for_each(|index| {
            let iteration = self.get_sequence_item(&sequence, index).and_then(|item| {
                self.bind_pattern(pattern, item)?;
                self.evaluate(body)
            });
            self.drop_locals(local_count);
            let continues = take(&mut self.scope.continues);
            self.resume_paths(iteration.map(drop), continues)
        });
        let breaks = take(&mut self.scope.breaks);
        let result = self.resume_paths(result, breaks);

        let scope = replace(&mut self.scope, outer_scope);
        let entry_condition = self.scope.path_condition;
        if !scope.returns.is_empty() {
            self.scope.path_condition = self.nodes.and(entry_condition, scope.path_condition);
        }
        for PathState { condition, value } in scope.returns {
            self.scope.returns.push(PathState { condition: self.nodes.and(entry_condition, condition), value });
        }
        result
    }

    /// Joins `paths` with the current path, which has ended if `result` is a divergence.
    fn resume_paths(&mut self, result: Evaluation<()>, mut paths: Vec<PathState<'a>>) -> Evaluation<()> {
        if paths.is_empty() {
            return result;
        }
        if catch_divergence(result)?.is_some() {
            paths.push(self.save_state(self.scope.outer_local_count));
        }
        let state = self.merge_paths(paths)?;
        self.restore_state(&state)
    }

    pub fn record_return(&mut self, value: Value<'a>) -> Interrupt {
        self.scope.returns.push(PathState { condition: self.scope.path_condition, value });
        Interrupt::Diverged
    }

    pub fn record_break(&mut self) -> Interrupt {
        self.scope.breaks.push(self.save_state(self.scope.outer_local_count));
        Interrupt::Diverged
    }

    pub fn record_continue(&mut self) -> Interrupt {
        self.scope.continues.push(self.save_state(self.scope.outer_local_count));
        Interrupt::Diverged
    }
}
