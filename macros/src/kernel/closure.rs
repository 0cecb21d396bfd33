//! `kernel!`, which expands to a closure that can also describe itself.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Expr, Lifetime, Pat};

use super::desugar::remove_early_returns;
use super::expressions::remove_parentheses;
use super::translator::{
    FunctionKind, Translator, generate_lint_exceptions, get_capture_name, get_context_name, split_translations,
};

pub fn expand_kernel(input: TokenStream) -> syn::Result<TokenStream> {
    let parse_input = |input: syn::parse::ParseStream| {
        let expression: Expr = input.parse()?;
        input.parse::<Option<syn::Token![,]>>()?;
        Ok(expression)
    };
    let expression = syn::parse::Parser::parse2(parse_input, input)?;
    let closure = match remove_parentheses(&expression) {
        Expr::Closure(closure) if closure.inputs.len() >= 2 => closure,
        _ => {
            let message = "`kernel!` takes a stencil's closure, as in `kernel!(|_, u| u[[-1]] + u[[1]])`";
            return Err(Error::new_spanned(expression, message));
        }
    };
    let kind = if closure.capture.is_some() { FunctionKind::MoveKernel } else { FunctionKind::BorrowingKernel };
    let mut translator = Translator::new(kind);

    let mut names = Vec::new();
    let mut parameters = Vec::new();
    let mut patterns = Vec::new();
    for (index, input) in closure.inputs.iter().enumerate() {
        let name = format_ident!("__argument_{index}", span = Span::mixed_site());
        if let Pat::Type(syn::PatType { pat, ty, .. }) = input {
            parameters.push(quote!(#name: #ty));
            patterns.push(translator.translate_pattern(pat)?);
        } else {
            parameters.push(quote!(#name));
            patterns.push(translator.translate_pattern(input)?);
        }
        names.push(name);
    }
    for binding in &mut translator.bindings {
        binding.is_varying = true;
    }
    let (pattern_codes, pattern_trees) = split_translations(patterns);
    let body = translator.translate_expression(&remove_early_returns(&closure.body))?;
    let body_code = &body.code;

    let mut captures = Vec::new();
    if kind == FunctionKind::BorrowingKernel {
        for (variable, external_index) in &translator.captures {
            let name = get_capture_name(*external_index);
            captures.push(quote!(let #name = ::farside::__kernel::Capture(&#variable).capture_variable();));
        }
    }
    let declarations = translator.generate_declarations();
    let description = translator.generate_description(&pattern_trees, &body.tree);
    let lint_exceptions = generate_lint_exceptions();
    let context = get_context_name();
    let [first, second] = [&names[0], &names[1]];
    let output = &closure.output;
    let label = Lifetime::new("'kernel", Span::mixed_site());
    // The closure is the tail of the block, so that its parameter types are inferred from the sweep's signature. The
    // `break` then gives its type to the slot.
    Ok(quote! {
        #label: {
            #[allow(unused_imports)]
            use ::farside::__kernel::{CaptureByReference as _, CaptureByValue as _};
            #(#captures)*
            let __closure_type = ::farside::__kernel::TypeSlot::EMPTY;
            __closure_type.register_kernel();
            if false {
                break #label __closure_type.get_unreachable_value();
            }
            #lint_exceptions
            #[inline(always)]
            move |#(#parameters),*| #output {
                #declarations
                let __invocation = ::farside::__kernel::SecondParameter::get_invocation(&#second);
                if let ::farside::__kernel::Invocation::Describe(__callback) = __invocation {
                    ::farside::__kernel::call_out_of_line(__callback, |__callback| __callback(&#description));
                }
                let __label = ::farside::__kernel::FirstParameter::get_label(&#first);
                let __checks_overflow = ::core::cfg!(debug_assertions);
                let #context = &::farside::__kernel::Context::new(__label, __invocation, __checks_overflow);
                #(let #pattern_codes = #names;)*
                #body_code
            }
        }
    })
}
