//! Translates ranges and the methods of iterators, and finds the constants that bound their lengths.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprMethodCall, ExprRange, RangeLimits, UnOp, parse_quote_spanned};

use super::desugar::{desugar_consumer, wrap_in_closure};
use super::expressions::remove_parentheses;
use super::translator::{IteratorInfo, Translation, Translator, create_builtin_tree, is_constant_name};

const ADAPTORS: [&str; 9] = ["map", "enumerate", "zip", "rev", "skip", "take", "step_by", "copied", "cloned"];

impl Translator {
    pub fn is_iterator(&self, expression: &Expr) -> bool {
        match remove_parentheses(expression) {
            Expr::Range(_) => true,
            Expr::Path(path) => self.find_binding(path).is_some_and(|binding| binding.iterator.is_some()),
            Expr::MethodCall(call) => {
                let name = call.method.to_string();
                ["iter", "into_iter", "iter_mut"].contains(&&*name)
                    || (ADAPTORS.contains(&&*name) && self.is_iterator(&call.receiver))
            }
            _ => false,
        }
    }

    /// Returns `expression` in a form for a `const` block, if it consists of integer literals and constants.
    pub fn find_constant(&self, expression: &Expr) -> Option<TokenStream> {
        let constant = match remove_parentheses(expression) {
            Expr::Lit(literal) if matches!(literal.lit, syn::Lit::Int(_)) => quote!(#literal),
            Expr::Path(path) => match self.find_binding(path) {
                Some(binding) => binding.constant.clone()?,
                None if is_constant_name(&path.path.segments.last()?.ident) => quote!(#path),
                None => return None,
            },
            Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => {
                let operand = self.find_constant(expr)?;
                quote!(-#operand)
            }
            Expr::Binary(syn::ExprBinary { left, op, right, .. }) => {
                let (left, right) = (self.find_constant(left)?, self.find_constant(right)?);
                quote!(#left #op #right)
            }
            Expr::Cast(syn::ExprCast { expr, ty, .. }) if !matches!(**ty, syn::Type::Infer(_)) => {
                let operand = self.find_constant(expr)?;
                quote!(#operand as #ty)
            }
            Expr::MethodCall(call) if call.method == "len" => {
                let table = self.find_constant(&call.receiver)?;
                quote!(#table.len())
            }
            _ => return None,
        };
        Some(quote!((#constant)))
    }

    /// Translates an operand that determines a loop's length.
    fn translate_loop_bound(&mut self, bound: &Expr) -> syn::Result<Translation> {
        let (translation, effects) = self.isolate_effects(|translator| translator.translate_expression(bound))?;
        self.effects.merge_from(effects);
        if effects.reads_varying_value {
            let message =
                "a loop's length cannot depend on the cell or the step: loop to a constant maximum, and `break`";
            return Err(Error::new_spanned(bound, message));
        }
        Ok(translation)
    }

    pub fn translate_range(&mut self, range: &ExprRange) -> syn::Result<Translation> {
        let (Some(start), Some(end)) = (&range.start, &range.end) else {
            return Err(Error::new_spanned(range, "in a kernel, a range needs both a start and an end"));
        };
        let includes_end = matches!(range.limits, RangeLimits::Closed(_));
        let constant_bounds = self.find_constant(start).zip(self.find_constant(end));
        let max_length =
            constant_bounds.map(|(start, end)| quote!((#end as i128 - #start as i128 + #includes_end as i128)));
        let Translation { code: start_code, tree: start_tree, .. } = self.translate_loop_bound(start)?;
        let span = range.limits.span();
        // The type of an array bounds the length of `start..array.len()`, so that the loop is unrolled.
        if let Expr::MethodCall(call) = remove_parentheses(end)
            && call.method == "len"
            && !includes_end
            && max_length.is_none()
            && !self.is_iterator(&call.receiver)
        {
            let Translation { code, tree, .. } = self.translate_expression(&call.receiver)?;
            let length_tree = create_builtin_tree(quote!(Length), &[tree], span);
            return Ok(Translation {
                code: quote_spanned!(span=> ::farside::__kernel::create_index_range(#start_code, #code.iter_in_kernel())),
                tree: create_builtin_tree(quote!(Range), &[start_tree, length_tree], span),
                iterator: Some(IteratorInfo::default()),
            });
        }
        let Translation { code: end_code, tree: end_tree, .. } = self.translate_loop_bound(end)?;
        let builtin = if includes_end { quote!(RangeInclusive) } else { quote!(Range) };
        Ok(Translation {
            code: quote_spanned!(span=> ::farside::__kernel::create_range(#start_code, #end_code, #includes_end)),
            tree: create_builtin_tree(builtin, &[start_tree, end_tree], span),
            iterator: Some(IteratorInfo { max_length, borrowed_local: None }),
        })
    }

    /// Translates the items of a `for` loop or of `zip`.
    pub fn translate_iterable(&mut self, iterable: &Expr) -> syn::Result<Translation> {
        match remove_parentheses(iterable) {
            Expr::Reference(syn::ExprReference { mutability: Some(token), expr, .. }) => {
                self.translate_expression(&parse_quote_spanned!(token.span=> (#expr).iter_mut()))
            }
            _ => self.translate_expression(iterable),
        }
    }

    /// Translates a method of an iterator, or one that creates an iterator.
    pub fn translate_iterator_method(&mut self, call: &ExprMethodCall) -> syn::Result<Translation> {
        if let Some(desugared) = desugar_consumer(call) {
            return self.translate_expression(&desugared);
        }
        let name = &call.method;
        let span = name.span();
        if name == "iter_mut" {
            let (Translation { code, tree, .. }, local) = self.translate_assignment_target(&call.receiver)?;
            return Ok(Translation {
                code: quote_spanned!(span=> #code.iter_mut_in_kernel()),
                tree: create_builtin_tree(quote!(IterMut), &[tree], span),
                iterator: Some(IteratorInfo { max_length: None, borrowed_local: Some(local) }),
            });
        }
        let Translation { code, tree, iterator } = self.translate_expression(&call.receiver)?;
        let mut info = iterator.unwrap_or_default();
        let (builtin, argument) = match (name.to_string().as_str(), &Vec::from_iter(&call.args)[..]) {
            ("iter", []) => {
                return Ok(Translation {
                    code: quote_spanned!(span=> #code.iter_in_kernel()),
                    tree,
                    iterator: Some(info),
                });
            }
            ("into_iter", []) => return Ok(Translation { code, tree, iterator: Some(info) }),
            ("copied" | "cloned", []) => {
                let code = quote_spanned!(span=> ::farside::__kernel::map(#code, #[inline(always)] |__item| *__item));
                return Ok(Translation { code, tree, iterator: Some(info) });
            }
            ("enumerate", []) => (quote!(Enumerate), None),
            ("rev", []) => (quote!(Reverse), None),
            ("map", [closure]) => (quote!(Map), Some(self.translate_expression(&wrap_in_closure(closure, 1))?)),
            ("skip", [count]) => (quote!(Skip), Some(self.translate_loop_bound(count)?)),
            ("take", [count]) => (quote!(Take), Some(self.translate_loop_bound(count)?)),
            ("step_by", [step]) => (quote!(StepBy), Some(self.translate_loop_bound(step)?)),
            ("zip", [other]) => {
                let other = self.translate_iterable(other)?;
                let other_info = other.iterator.clone().unwrap_or_default();
                info.max_length = info.max_length.or(other_info.max_length);
                info.borrowed_local = [info.borrowed_local, other_info.borrowed_local].into_iter().flatten().min();
                (quote!(Zip), Some(other))
            }
            _ => {
                let message = format!(
                    "a kernel's iterators have no `{name}`: use a `for` loop, or {}, sum, product, fold, any and all",
                    ADAPTORS.join(", ")
                );
                return Err(Error::new(span, message));
            }
        };
        let mut codes = vec![code];
        let mut trees = vec![tree];
        if let Some(argument) = argument {
            codes.push(argument.code);
            trees.push(argument.tree);
        }
        let code = quote_spanned!(span=> ::farside::__kernel::#name(#(#codes),*));
        Ok(Translation { code, tree: create_builtin_tree(builtin, &trees, span), iterator: Some(info) })
    }
}
