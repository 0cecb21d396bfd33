//! Generates a service's client stubs and its request dispatcher. Both identify a function by its index in the trait.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, ItemTrait, TraitItem, Type};

use super::parse::{Argument, Function, Service};

/// Creates the name of a generated variable. Its hygiene prevents a user's argument from shadowing it.
fn create_hygienic_ident(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Generates a call of `trait_name::method_name` on the codec that `CodecSelector` selects for `value_type`. If the
/// type has no codec, the error points at the type.
fn expand_codec_call(value_type: &Type, trait_name: &str, method_name: &str, arguments: TokenStream) -> TokenStream {
    let span = value_type.span();
    let trait_name = Ident::new(trait_name, span);
    let method_name = Ident::new(method_name, span);
    quote_spanned! {span=>
        ::farside::rpc::codec::#trait_name::<#value_type>::#method_name(
            &(&::farside::rpc::codec::CodecSelector::<#value_type>::NEW).select_codec(),
            #arguments
        )
    }
}

/// Generates the method that encodes the arguments of `function` and sends the request.
fn expand_stub(function_index: usize, function: &Function) -> TokenStream {
    let Function { name, attributes, arguments, result_type, .. } = function;
    let [encoder, payload] = ["encoder", "payload"].map(create_hygienic_ident);
    let mut parameters = Vec::new();
    let mut encode_calls = Vec::new();
    for argument in arguments {
        match argument {
            Argument::Client => {}
            Argument::Value(name, value_type) => {
                parameters.push(quote!(#name: #value_type));
                encode_calls.push(expand_codec_call(value_type, "ValueCodec", "encode", quote!(&#name, #encoder)));
            }
            Argument::Reference(name, referent_type) => {
                parameters.push(quote!(#name: &#referent_type));
                let call_arguments = quote!(#name, #encoder);
                encode_calls.push(expand_codec_call(referent_type, "ReferenceCodec", "encode_ref", call_arguments));
            }
        }
    }
    let return_clause = match result_type {
        // The bound prevents a one-way call.
        Some(result_type) => quote!(FarsideMode::Output<'a, #result_type> where FarsideMode: ::farside::rpc::Answered),
        None => quote!(FarsideMode::Output<'a, ()>),
    };
    let decode_result = match result_type {
        Some(result_type) => expand_codec_call(result_type, "ValueCodec", "decode", quote!(#payload)),
        None => quote!(::core::result::Result::Ok(())),
    };
    quote! {
        #(#attributes)*
        #[inline]
        pub fn #name(self, #(#parameters),*) -> #return_clause {
            let #encoder = ::farside::rpc::codec::Encoder::from_fn(|#encoder| {
                #(#encode_calls?;)*
                ::core::result::Result::Ok(())
            });
            FarsideMode::call(self.0, #function_index, #encoder, |#payload| #decode_result)
        }
    }
}

/// Generates the expression that the dispatcher passes to the handler for `argument`.
fn expand_handler_argument(argument: &Argument) -> TokenStream {
    let [client, payload] = ["client", "payload"].map(create_hygienic_ident);
    match argument {
        Argument::Client => quote!(#client.prepare_for_handler()),
        Argument::Value(_, value_type) => {
            let decode_call = expand_codec_call(value_type, "ValueCodec", "decode", quote!(&mut #payload));
            quote!(#decode_call?)
        }
        Argument::Reference(_, referent_type) => {
            let decode_call = expand_codec_call(referent_type, "ReferenceCodec", "decode_ref", quote!(&mut #payload));
            quote!(::core::borrow::Borrow::<#referent_type>::borrow(&#decode_call?))
        }
    }
}

/// Generates the match arm that decodes the arguments of `function`, runs its handler and responds with the result.
fn expand_dispatch_arm(service_name: &Ident, function_index: usize, function: &Function) -> TokenStream {
    let Function { name, attributes, arguments, result_type, is_fallible, .. } = function;
    let [respond, encoder, result] = ["respond", "encoder", "result"].map(create_hygienic_ident);
    let cfg_attributes = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let handler_arguments = arguments.iter().map(expand_handler_argument);
    let mut handler_call = quote!(#service_name::#name(self.0, #(#handler_arguments),*));
    if *is_fallible {
        handler_call.extend(quote!(.map_err(::farside::rpc::codec::convert_handler_error)?));
    }
    let encode_result = match result_type {
        Some(result_type) => expand_codec_call(result_type, "ValueCodec", "encode", quote!(&#result, #encoder)),
        None => quote!(::core::result::Result::Ok(())),
    };
    quote! {
        #(#cfg_attributes)*
        #function_index => {
            let #result = #handler_call;
            #respond(::farside::rpc::codec::Encoder::from_fn(|#encoder| #encode_result))
        }
    }
}

fn expand_function_descriptor(Function { name, caller_hints, server_hints, .. }: &Function) -> TokenStream {
    let name = name.unraw().to_string();
    quote!(::farside::rpc::FunctionDescriptor { name: #name, caller_hints: #caller_hints, server_hints: #server_hints })
}

/// Formats the signatures and hints of all functions, which the ranks compare when they start the service.
fn format_service_signature(item: &ItemTrait, functions: &[Function]) -> String {
    let mut tokens = TokenStream::new();
    for trait_item in &item.items {
        if let TraitItem::Fn(function) = trait_item {
            function.sig.to_tokens(&mut tokens);
        }
    }
    for function in functions {
        function.caller_hints.to_tokens(&mut tokens);
        function.server_hints.to_tokens(&mut tokens);
    }
    tokens.to_string()
}

pub fn expand_service(Service { item, functions }: Service) -> TokenStream {
    let ItemTrait { ident: name, vis: visibility, .. } = &item;
    let name_string = name.to_string();
    let stub_name = format_ident!("{}Calls", name);
    let stub_doc = format!("The functions of [`{name}`], as calls to one rank.");
    let signature = format_service_signature(&item, &functions);
    let descriptors = functions.iter().map(expand_function_descriptor);
    let stubs = functions.iter().enumerate().map(|(index, function)| expand_stub(index, function));
    let arms = functions.iter().enumerate().map(|(index, function)| expand_dispatch_arm(name, index, function));
    let [client, payload, respond, function_index] =
        ["client", "payload", "respond", "function_index"].map(create_hygienic_ident);
    quote! {
        #item

        #[doc = #stub_doc]
        #[must_use]
        #visibility struct #stub_name<'a, M>(::farside::rpc::CallTarget<'a, M>);

        #[allow(unused, clippy::all)]
        const _: () = {
            use ::farside::rpc::codec::{SelectPlainCodec as _, SelectPlainSliceCodec as _, SelectSerdeCodec as _};

            impl<'a, FarsideMode: ::farside::rpc::Mode> #stub_name<'a, FarsideMode> {
                #(#stubs)*
            }

            impl ::farside::rpc::Service for dyn #name {
                type Calls<'a, M> = #stub_name<'a, M>;

                const NAME: &'static str = #name_string;
                const SIGNATURE: &'static str = #signature;
                const FUNCTIONS: &'static [::farside::rpc::FunctionDescriptor] = &[#(#descriptors),*];

                fn create_stub<M>(target: ::farside::rpc::CallTarget<'_, M>) -> #stub_name<'_, M> {
                    #stub_name(target)
                }
            }

            impl<FarsideValue: #name + ::core::marker::Sync + ?::core::marker::Sized> ::farside::rpc::Offers<dyn #name>
                for ::farside::rpc::Served<'_, FarsideValue>
            {
                fn handle_call(
                    &self,
                    #function_index: usize,
                    #client: &::farside::rpc::Client<dyn #name>,
                    mut #payload: &[u8],
                    #respond: ::farside::rpc::RespondFn,
                ) -> ::farside::Result<()> {
                    match #function_index {
                        #(#arms)*
                        _ => ::core::unreachable!("`{}` has no function with index {}", #name_string, #function_index),
                    }
                    ::core::result::Result::Ok(())
                }
            }
        };
    }
}
