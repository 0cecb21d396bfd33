//! Parses a service's trait, and rejects the declarations that remote calls do not support.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident};
use syn::parse::Parser;
use syn::{
    Attribute, Error, FnArg, GenericArgument, Ident, ItemTrait, Pat, PathArguments, Result, ReturnType, Signature,
    TraitItem, TraitItemFn, Type,
};

use super::hints::{DeclaredHints, Hints};

pub enum Argument {
    /// A `&Client<dyn Trait>`. The server supplies it, so it is not sent.
    Client,
    Value(Ident, Type),
    /// A shared reference. The type is that of the referent.
    Reference(Ident, Type),
}

pub struct Function {
    pub name: Ident,
    /// The `doc` and `cfg` attributes, which are copied to the generated code.
    pub attributes: Vec<Attribute>,
    pub caller_hints: Hints,
    pub server_hints: Hints,
    /// The arguments after `&self`.
    pub arguments: Vec<Argument>,
    /// The type that the response contains, or `None` if the function returns nothing.
    pub result_type: Option<Type>,
    /// Whether the function returns a `Result<T>` of `result_type`, whose error becomes the error of the call.
    pub is_fallible: bool,
}

pub struct Service {
    /// The trait, without its `#[hint]` attributes.
    pub item: ItemTrait,
    pub functions: Vec<Function>,
}

fn reject_tokens<T>(tokens: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

/// Returns `T` if `outer_type` is a path that ends in `name<T>`, ignoring lifetime arguments.
fn get_only_type_argument<'a>(outer_type: &'a Type, name: &str) -> Option<&'a Type> {
    let Type::Path(path) = outer_type else { return None };
    let last_segment = path.path.segments.last()?;
    if last_segment.ident != name {
        return None;
    }
    let PathArguments::AngleBracketed(arguments) = &last_segment.arguments else { return None };
    let mut type_arguments = Vec::new();
    for argument in &arguments.args {
        if let GenericArgument::Type(type_argument) = argument {
            type_arguments.push(type_argument);
        }
    }
    match type_arguments[..] {
        [type_argument] => Some(type_argument),
        _ => None,
    }
}

fn is_client_type(referent_type: &Type) -> bool {
    matches!(get_only_type_argument(referent_type, "Client"), Some(Type::TraitObject(_)))
}

fn parse_argument(index: usize, argument: &FnArg) -> Result<Argument> {
    let FnArg::Typed(typed_argument) = argument else {
        return reject_tokens(argument, "only the first argument can be `self`");
    };
    let name = match &*typed_argument.pat {
        Pat::Ident(pattern) => pattern.ident.clone(),
        _ => format_ident!("argument_{index}"),
    };
    match &*typed_argument.ty {
        Type::Reference(reference) if reference.mutability.is_some() => reject_tokens(
            reference,
            "an argument cannot be `&mut`, because the handler receives a copy: return the modified value instead",
        ),
        Type::Reference(reference) if is_client_type(&reference.elem) => Ok(Argument::Client),
        Type::Reference(reference) => Ok(Argument::Reference(name, (*reference.elem).clone())),
        Type::ImplTrait(_) => reject_tokens(&typed_argument.ty, "a service's function cannot be generic"),
        value_type => Ok(Argument::Value(name, value_type.clone())),
    }
}

fn validate_signature(signature: &Signature) -> Result<()> {
    if signature.asyncness.is_some() {
        return reject_tokens(signature.asyncness, "a handler cannot be `async`: callers choose whether to wait");
    }
    if !signature.generics.params.is_empty() {
        return reject_tokens(&signature.generics, "a service's function cannot be generic");
    }
    if signature.inputs.first().is_none_or(|receiver| receiver.to_token_stream().to_string() != "& self") {
        return reject_tokens(&signature.ident, "the first argument of a service's function must be `&self`");
    }
    Ok(())
}

/// Returns `None` if the function returns `()`.
fn parse_return_type(signature: &Signature) -> Result<Option<&Type>> {
    let ReturnType::Type(_, return_type) = &signature.output else { return Ok(None) };
    match &**return_type {
        Type::Reference(_) | Type::ImplTrait(_) => {
            reject_tokens(return_type, "the result is sent to the caller, so it must be an owned type")
        }
        Type::Tuple(tuple) if tuple.elems.is_empty() => Ok(None),
        return_type => Ok(Some(return_type)),
    }
}

/// Parses `item`, and removes its `#[hint]` attributes.
fn parse_function(item: &mut TraitItemFn, service_hints: DeclaredHints) -> Result<Function> {
    let mut hints = DeclaredHints::default();
    for attribute in item.attrs.extract_if(.., |attribute| attribute.path().is_ident("hint")) {
        attribute.parse_nested_meta(|meta| hints.parse_item(meta))?;
    }
    let signature = &item.sig;
    validate_signature(signature)?;
    let return_type = parse_return_type(signature)?;
    let success_type = return_type.and_then(|return_type| get_only_type_argument(return_type, "Result"));
    let mut arguments = Vec::new();
    for (index, argument) in signature.inputs.iter().enumerate().skip(1) {
        arguments.push(parse_argument(index, argument)?);
    }
    let mut attributes = item.attrs.clone();
    attributes.retain(|attribute| attribute.path().is_ident("doc") || attribute.path().is_ident("cfg"));
    Ok(Function {
        name: signature.ident.clone(),
        attributes,
        caller_hints: hints.resolve_caller_hints(service_hints),
        server_hints: hints.resolve_server_hints(service_hints),
        arguments,
        result_type: success_type.or(return_type).cloned(),
        is_fallible: success_type.is_some(),
    })
}

pub fn parse_service(arguments: TokenStream, mut item: ItemTrait) -> Result<Service> {
    let mut service_hints = DeclaredHints::default();
    syn::meta::parser(|meta| service_hints.parse_item(meta)).parse2(arguments)?;
    if !item.generics.params.is_empty() {
        return reject_tokens(&item.generics, "a service cannot be generic");
    }
    let mut functions = Vec::new();
    for trait_item in &mut item.items {
        let TraitItem::Fn(function) = trait_item else {
            return reject_tokens(trait_item, "a service can contain only functions");
        };
        functions.push(parse_function(function, service_hints)?);
    }
    Ok(Service { item, functions })
}
