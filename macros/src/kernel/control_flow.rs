//! Translates blocks, conditions, loops, closures and the expressions that leave them.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, Expr, ExprClosure, ExprForLoop, ExprIf, ExprReturn, Item, Local, Pat, Stmt};

use super::assertions::is_panic;
use super::translator::{Translation, Translator, get_context_name, split_translations};

/// The powers of two that make up any length to `MAX_UNROLLED_ITERATIONS`.
const UNROLL_FACTORS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
const LABEL_MESSAGE: &str = "a kernel's loops have no labels: set a flag, or move the loops to a closure and `return`";

impl Translator {
    pub fn translate_block(&mut self, block: &Block) -> syn::Result<Translation> {
        let binding_count = self.bindings.len();
        let mut codes = Vec::new();
        let mut trees = Vec::new();
        let mut has_value = false;
        for (index, statement) in block.stmts.iter().enumerate() {
            let is_last = index + 1 == block.stmts.len();
            let Translation { code, tree, .. } = match statement {
                Stmt::Local(local) => self.translate_let(local)?,
                Stmt::Item(item @ (Item::Const(_) | Item::Use(_))) => {
                    self.items.push(item.to_token_stream());
                    continue;
                }
                Stmt::Item(item) => {
                    return Err(Error::new_spanned(
                        item,
                        "a kernel can declare only `const` items: move this outside it",
                    ));
                }
                Stmt::Expr(expression, _) => self.translate_expression(expression)?,
                Stmt::Macro(invocation) => self.translate_macro(&invocation.mac)?,
            };
            // A panic no longer diverges, so it must have the type that the block needs.
            let (is_panic, has_semicolon) = match statement {
                Stmt::Macro(invocation) => (is_panic(&invocation.mac), invocation.semi_token.is_some()),
                Stmt::Expr(Expr::Macro(invocation), semicolon) => (is_panic(&invocation.mac), semicolon.is_some()),
                Stmt::Expr(_, semicolon) => (false, semicolon.is_some()),
                _ => (false, true),
            };
            has_value = is_last && (is_panic || !has_semicolon);
            codes.push(match (has_value, is_panic) {
                (true, _) => code,
                (false, true) => quote!(let () = #code;),
                (false, false) => quote!(#code;),
            });
            trees.push(tree);
        }
        if !has_value {
            trees.push(Translation::create_unit().tree);
        }
        self.bindings.truncate(binding_count);
        let code = quote_spanned!(block.brace_token.span.join()=> ({ #(#codes)* }));
        Ok(Translation::new(code, quote!(Expression::Block(&[#(#trees),*]))))
    }

    fn translate_let(&mut self, local: &Local) -> syn::Result<Translation> {
        let Some(initializer) = &local.init else {
            let Translation { code, tree, .. } = self.translate_pattern(&local.pat)?;
            return Ok(Translation::new(
                quote!(let #code),
                quote!(Expression::Let(#tree, ::core::option::Option::None)),
            ));
        };
        if let Some((else_token, _)) = &initializer.diverge {
            return Err(Error::new_spanned(else_token, "a kernel has no `let ... else`: use `match`"));
        }
        let constant = self.find_constant(&initializer.expr);
        let (value, effects) = self.isolate_effects(|translator| translator.translate_expression(&initializer.expr))?;
        self.effects.merge_from(effects);
        let Translation { code: pattern_code, tree: pattern_tree, .. } = self.translate_pattern(&local.pat)?;
        let pattern = if let Pat::Type(typed) = &local.pat { &*typed.pat } else { &local.pat };
        if let Pat::Ident(name) = pattern
            && let Some(binding) = self.bindings.last_mut()
        {
            binding.iterator = value.iterator;
            if name.mutability.is_none() {
                binding.constant = constant;
                binding.is_varying = effects.reads_varying_value;
            }
        }
        let Translation { code, tree, .. } = value;
        Ok(Translation::new(
            quote!(let #pattern_code = #code),
            quote!(Expression::Let(#pattern_tree, ::core::option::Option::Some(&#tree))),
        ))
    }

    pub fn translate_if(&mut self, conditional: &ExprIf) -> syn::Result<Translation> {
        let span = conditional.if_token.span;
        let Translation { code: condition, tree: condition_tree, .. } = self.translate_expression(&conditional.cond)?;
        let outer_local_count = self.local_count;
        let (branches, effects) = self.isolate_effects(|translator| {
            let then_branch = translator.translate_block(&conditional.then_branch)?;
            let else_branch = match &conditional.else_branch {
                Some((_, expression)) => translator.translate_expression(expression)?,
                None => Translation::create_unit(),
            };
            Ok(vec![then_branch, else_branch])
        })?;
        self.effects.merge_from(effects);
        let (codes, trees) = split_translations(branches);
        let [then_code, else_code] = [&codes[0], &codes[1]];
        let tree = quote!(Expression::If(&#condition_tree, #(&#trees),*));
        if effects.has_return || effects.has_loop_exit || effects.assigns_outer_local(outer_local_count) {
            return Ok(Translation::new(
                quote_spanned!(span=> (if #condition { #then_code } else { #else_code })),
                tree,
            ));
        }
        // Without side effects, both branches are evaluated. Their loads are then unconditional, and so vectorise.
        let context = get_context_name();
        let code = quote_spanned! {span=> ({
            let __condition: bool = #condition;
            ::farside::__kernel::select_value(
                __condition,
                #context.evaluate_branch(__condition, #[inline(always)] || #then_code),
                #context.evaluate_branch(!__condition, #[inline(always)] || #else_code),
            )
        })};
        Ok(Translation::new(code, tree))
    }

    pub fn translate_for_loop(&mut self, for_loop: &ExprForLoop) -> syn::Result<Translation> {
        if let Some(label) = &for_loop.label {
            return Err(Error::new_spanned(label, LABEL_MESSAGE));
        }
        let Translation { code: items_code, tree: items_tree, iterator } = self.translate_iterable(&for_loop.expr)?;
        let iterator = iterator.unwrap_or_default();
        let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
        let outer_borrowed_local = self.borrowed_local;
        self.borrowed_local = [outer_borrowed_local, iterator.borrowed_local].into_iter().flatten().min();
        let (parts, mut effects) = self.isolate_effects(|translator| {
            Ok(vec![translator.translate_pattern(&for_loop.pat)?, translator.translate_block(&for_loop.body)?])
        })?;
        self.is_in_loop = was_in_loop;
        self.borrowed_local = outer_borrowed_local;
        effects.has_loop_exit = false;
        self.effects.merge_from(effects);

        let context = get_context_name();
        let run_iterations = match iterator.max_length {
            Some(length) => {
                let is_unrolled = quote!(#length <= ::farside::__kernel::MAX_UNROLLED_ITERATIONS as i128);
                let factors = UNROLL_FACTORS;
                let has_factor = factors.map(|factor| quote!(#length > 0 && #length & #factor as i128 != 0));
                quote! {
                    if const { #is_unrolled } {
                        #(if const { #has_factor } {
                            __loop.run_iterations::<#factors>(const { #length as usize % #factors });
                        })*
                    } else {
                        __loop.run_all_iterations(#context);
                    }
                }
            }
            None => quote!(__loop.run_all_iterations(#context);),
        };
        let finish_loop = if effects.has_return {
            let exit = self.generate_return(quote!(__value));
            quote!(if let ::core::option::Option::Some(__value) = __loop.into_return_value() { #exit; })
        } else {
            quote!(let _: ::core::option::Option<()> = __loop.into_return_value();)
        };
        let (codes, trees) = split_translations(parts);
        let [pattern_code, body_code] = [&codes[0], &codes[1]];
        let [pattern_tree, body_tree] = [&trees[0], &trees[1]];
        let new_loop = quote_spanned! {for_loop.expr.span()=>
            ::farside::__kernel::UnrolledLoop::new(#items_code, #[inline(always)] |#pattern_code| {
                let () = #body_code;
                ::farside::__kernel::LoopExit::Continue
            })
        };
        Ok(Translation::new(
            // Unlike `let`, `match` keeps the temporaries that the items borrow.
            quote!((match #new_loop { mut __loop => { #run_iterations #finish_loop } })),
            quote!(Expression::For(#pattern_tree, &#items_tree, &#body_tree)),
        ))
    }

    /// Translates `break` or `continue`.
    pub fn translate_loop_exit(&mut self, exit: &Expr) -> syn::Result<Translation> {
        let variant = match exit {
            Expr::Break(exit) if exit.label.is_none() && exit.expr.is_none() => quote!(Break),
            Expr::Continue(exit) if exit.label.is_none() => quote!(Continue),
            _ => return Err(Error::new_spanned(exit, LABEL_MESSAGE)),
        };
        if !self.is_in_loop {
            return Err(Error::new_spanned(exit, "this is not inside a `for` loop"));
        }
        self.effects.has_loop_exit = true;
        Ok(Translation::new(quote!((return ::farside::__kernel::LoopExit::#variant)), quote!(Expression::#variant)))
    }

    fn generate_return(&self, value: TokenStream) -> TokenStream {
        if self.is_in_loop {
            quote!((return ::farside::__kernel::LoopExit::Return(#value)))
        } else {
            quote!((return #value))
        }
    }

    pub fn translate_return(&mut self, exit: &ExprReturn) -> syn::Result<Translation> {
        let Translation { code, tree, .. } = match &exit.expr {
            Some(value) => self.translate_expression(value)?,
            None => Translation::create_unit(),
        };
        self.effects.has_return = true;
        Ok(Translation::new(self.generate_return(code), quote!(Expression::Return(&#tree))))
    }

    pub fn translate_closure(&mut self, closure: &ExprClosure) -> syn::Result<Translation> {
        let outer_local_count = self.local_count;
        let was_in_loop = std::mem::take(&mut self.is_in_loop);
        let outer_borrowed_local = self.borrowed_local.take();
        let ((parameters, body), effects) = self.isolate_effects(|translator| {
            let parameters = closure.inputs.iter().map(|input| translator.translate_pattern(input));
            let parameters = parameters.collect::<syn::Result<_>>()?;
            Ok((parameters, translator.translate_expression(&super::desugar::remove_early_returns(&closure.body))?))
        })?;
        self.is_in_loop = was_in_loop;
        self.borrowed_local = outer_borrowed_local;
        if effects.assigns_outer_local(outer_local_count) {
            let message = "in a kernel, a closure cannot assign to an outer variable: use `for`, or return the value";
            return Err(Error::new(closure.inputs_begin.span, message));
        }
        self.effects.reads_varying_value |= effects.reads_varying_value;
        let (parameter_codes, parameter_trees) = split_translations(parameters);
        let Translation { code, tree, .. } = body;
        let ExprClosure { capture, output, .. } = closure;
        // An attribute is allowed on the tail of a block.
        let code = quote_spanned! {closure.inputs_begin.span=> ({
            #[inline(always)]
            #capture |#(#parameter_codes),*| #output { #code }
        })};
        Ok(Translation::new(code, quote!(Expression::Closure(&[#(#parameter_trees),*], &#tree))))
    }
}
