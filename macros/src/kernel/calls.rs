//! Translates calls of closures, of helper functions, and of the methods of numbers and arrays.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprCall, ExprMethodCall, ExprPath, PathArguments, parse_quote_spanned};

use super::desugar::wrap_in_closure;
use super::expressions::remove_parentheses;
use super::helper::get_copy_name;
use super::operators::{generate_operand_check, generate_replacement_call};
use super::translator::{Translation, Translator, create_builtin_tree, get_context_name, is_upper_case};

/// The methods of numbers that the runtime replaces.
const REPLACED_METHODS: &str = "abs pow min max clamp div_euclid rem_euclid";
const UNCHANGED_METHODS: &str = "sqrt cbrt recip signum copysign floor ceil round round_ties_even trunc fract mul_add \
    powi powf exp exp2 exp_m1 ln log2 log10 ln_1p sin cos sin_cos tan asin acos atan atan2 sinh cosh tanh asinh acosh \
    atanh hypot to_radians to_degrees is_nan is_finite is_infinite is_sign_positive is_sign_negative to_bits abs_diff \
    unsigned_abs wrapping_add wrapping_sub wrapping_mul wrapping_neg wrapping_add_signed saturating_add saturating_sub \
    rotate_left rotate_right count_ones is_multiple_of";
const PRIMITIVE_TYPES: &str = "bool u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64";

fn is_listed(list: &str, name: &Ident) -> bool {
    list.split(' ').any(|entry| name == entry)
}

fn is_number_method(name: &Ident) -> bool {
    is_listed(REPLACED_METHODS, name) || is_listed(UNCHANGED_METHODS, name)
}

/// Returns `path` without its last segment, if that leaves a type.
fn find_parent_type(path: &ExprPath) -> Option<syn::Path> {
    let mut parent = path.path.clone();
    parent.segments.pop();
    parent.segments.pop_punct();
    let name = &parent.segments.last()?.ident;
    if is_upper_case(name) || is_listed(PRIMITIVE_TYPES, name) { Some(parent) } else { None }
}

/// Generates a trait whose function `name` is called if a type has no inherent one, and then explains the error.
fn generate_fallback(name: &Ident, receiver: TokenStream, bound: TokenStream) -> TokenStream {
    quote! {
        #[allow(dead_code)]
        trait __MissingAttribute {
            fn #name<A: ::farside::__kernel::KernelFunction, R>(
                #receiver
                context: &::farside::__kernel::Context,
                arguments: A,
            ) -> (R, fn() -> ::farside::__kernel::Function<'static>) {
                ::farside::__kernel::MissingAttribute::call_in_kernel(context, arguments)
            }
        }
        impl<T: ?::core::marker::Sized + #bound> __MissingAttribute for T {}
    }
}

impl Translator {
    pub fn translate_call(&mut self, call: &ExprCall) -> syn::Result<Translation> {
        let span = call.func.span();
        let path = match remove_parentheses(&call.func) {
            Expr::Path(path) if self.find_binding(path).is_none() => path,
            closure => {
                let Translation { code, tree, .. } = self.translate_expression(closure)?;
                let (codes, trees) = self.translate_list(&call.args)?;
                let tree = quote!(Expression::Call(&#tree, &[#(#trees),*]));
                return Ok(Translation::new(quote_spanned!(span=> #code(#(#codes),*)), tree));
            }
        };
        if path.qself.is_some() {
            return Err(Error::new_spanned(path, "a kernel cannot call a trait's function: use a method or `as`"));
        }
        let last_segment = path.path.segments.last().expect("a path has a segment");
        let name = &last_segment.ident;
        let arguments = Vec::from_iter(&call.args);
        match (name.to_string().as_str(), find_parent_type(path), &arguments[..]) {
            ("Some" | "Ok" | "Err", ..) => {
                Err(Error::new_spanned(path, "a kernel has no `Option` or `Result`: use a tuple with a `bool`"))
            }
            ("from_fn", _, [closure]) => {
                let Translation { code, tree, .. } = self.translate_expression(&wrap_in_closure(closure, 1))?;
                let (slot, length) = self.add_slot(span, quote!(describe_length()));
                let array = quote_spanned! {span=>
                    if false { #path(|_| loop {}) } else { ::farside::__kernel::build_array(#code) }
                };
                let tree = create_builtin_tree(quote!(FromFn), &[tree, length], span);
                Ok(Translation::new(quote_spanned!(span=> #slot.bind_length(#array)), tree))
            }
            ("from", Some(_), [operand]) => self.translate_conversion(operand, span, |code| quote!(#path(#code))),
            ("from_bits", Some(_), [operand]) => {
                let Translation { code, tree, .. } = self.translate_expression(operand)?;
                let tree = create_builtin_tree(quote!(Method("from_bits")), &[tree], span);
                Ok(Translation::new(generate_operand_check(&quote!(#path(#code)), span), tree))
            }
            (_, Some(number_type), [receiver, others @ ..]) if is_number_method(name) => {
                let receiver = quote_spanned!(span=> { let __receiver: #number_type = #receiver; __receiver });
                self.translate_expression(&parse_quote_spanned!(span=> (#receiver).#name(#(#others),*)))
            }
            // A tuple struct.
            _ if is_upper_case(name) => {
                let (codes, trees) = self.translate_list(&call.args)?;
                Ok(Translation::new(quote!(#path(#(#codes),*)), quote!(Expression::List(&[#(#trees),*]))))
            }
            (_, Some(parent_type), _) => {
                let copy_name = get_copy_name(name);
                let fallback = generate_fallback(&copy_name, quote!(), quote!());
                let generic_arguments = &last_segment.arguments;
                let callee = quote!(({ #fallback #parent_type::#copy_name #generic_arguments }));
                self.translate_helper_call(quote!(), callee, None, call.args.iter(), name)
            }
            _ => {
                let mut imported_path = path.path.clone();
                let generic_arguments = &last_segment.arguments;
                imported_path.segments.last_mut().expect("a path has a segment").arguments = PathArguments::None;
                // The import hides the alias only if `#[kernel_fn]` has defined a type of the function's name.
                let callee = quote_spanned! {span=> ({
                    #[allow(dead_code)]
                    type __Callee = ::farside::__kernel::MissingAttribute;
                    {
                        #[allow(unused_imports)]
                        use #imported_path as __Callee;
                        __Callee::call_in_kernel #generic_arguments
                    }
                })};
                self.translate_helper_call(quote!(), callee, None, call.args.iter(), name)
            }
        }
    }

    /// `callee` is the translated copy of the function `name`, which needs `items` in scope.
    fn translate_helper_call<'a>(
        &mut self,
        items: TokenStream,
        callee: TokenStream,
        receiver_tree: Option<TokenStream>,
        arguments: impl Iterator<Item = &'a Expr>,
        name: &Ident,
    ) -> syn::Result<Translation> {
        let span = name.span();
        let (codes, trees) = self.translate_list(arguments)?;
        let trees = receiver_tree.into_iter().chain(trees);
        // The slot is bound to the closure that `#[kernel_fn]` returns, as `describe_helper` requires.
        let (slot, helper) = self.add_slot_with(span, |slot| quote!(unsafe { #slot.describe_helper() }));
        let context = get_context_name();
        // The borrow checker skips unreachable code, so the closure's type may have lifetimes of an inner scope.
        let code = quote_spanned! {span=> ({
            #items
            let (__value, __describe) = #callee(#context, (#(#codes,)*));
            if false {
                loop {}
                let _ = #slot.bind_value(__describe);
            }
            __value
        })};
        Ok(Translation::new(code, quote!(Expression::Call(&#helper, &[#(#trees),*]))))
    }

    pub fn translate_method_call(&mut self, call: &ExprMethodCall) -> syn::Result<Translation> {
        let name = &call.method;
        let span = name.span();
        if self.is_iterator(&call.receiver) || ["iter", "into_iter", "iter_mut"].iter().any(|method| name == method) {
            return self.translate_iterator_method(call);
        }
        if name == "into" {
            return self.translate_conversion(&call.receiver, span, |code| quote!(#code.#name()));
        }
        let (receiver, mut effects) =
            self.isolate_effects(|translator| translator.translate_expression(&call.receiver))?;
        effects.reads_varying_value &= name != "len";
        self.effects.merge_from(effects);
        let Translation { code, tree, .. } = receiver;
        let (code, builtin, operands) = match (name.to_string().as_str(), &Vec::from_iter(&call.args)[..]) {
            ("position", []) => (quote_spanned!(span=> ::farside::Point::#name(&#code)), quote!(Position), vec![tree]),
            ("step", []) => (quote_spanned!(span=> ::farside::Point::#name(&#code)), quote!(Step), vec![tree]),
            ("len", []) => (quote_spanned!(span=> #code.iter_in_kernel().len()), quote!(Length), vec![tree]),
            ("map", [closure]) => {
                let Translation { code: closure_code, tree: closure_tree, .. } =
                    self.translate_expression(&wrap_in_closure(closure, 1))?;
                (quote_spanned!(span=> #code.map_in_kernel(#closure_code)), quote!(MapArray), vec![tree, closure_tree])
            }
            (text, _) if is_number_method(name) => {
                let (mut codes, mut trees) = self.translate_list(&call.args)?;
                trees.insert(0, tree);
                let code = if is_listed(REPLACED_METHODS, name) {
                    codes.insert(0, code);
                    generate_replacement_call(text, &codes, span, |names| {
                        let (receiver, arguments) = (&names[0], &names[1..]);
                        quote!(#receiver.#name(#(#arguments),*))
                    })
                } else {
                    let receiver = generate_operand_check(&code, span);
                    quote!(#receiver.#name(#(#codes),*))
                };
                (code, quote!(Method(#text)), trees)
            }
            _ => {
                let copy_name = get_copy_name(name);
                // A `&mut self` method is tried last, so an inherent one of any other receiver type wins.
                let fallback =
                    generate_fallback(&copy_name, quote!(&mut self,), quote!(::farside::__kernel::MethodReceiver));
                let turbofish = &call.turbofish;
                let callee = quote!(#code.#copy_name #turbofish);
                return self.translate_helper_call(fallback, callee, Some(tree), call.args.iter(), name);
            }
        };
        Ok(Translation::new(code, create_builtin_tree(builtin, &operands, span)))
    }

    /// Translates a call of `closure` with the tuple `arguments`, whose type the closure's parameter takes.
    pub fn translate_application(&mut self, arguments: &Expr, closure: &Expr) -> syn::Result<Translation> {
        let (codes, trees) = self.translate_list([arguments, closure])?;
        let [arguments_tree, closure_tree] = [&trees[0], &trees[1]];
        let function = format_ident!("apply_closure", span = closure.span());
        Ok(Translation::new(
            quote!(::farside::__kernel::#function(#(#codes),*)),
            quote!(Expression::Call(&#closure_tree, &[#arguments_tree])),
        ))
    }
}
