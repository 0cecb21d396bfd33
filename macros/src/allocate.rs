//! `shared!(rank, [T; length], options...)` and `shared!(rank, T)`, which allocate a shared array or scalar.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Token, Type, parenthesized, token};

/// The arguments of `shared!`.
pub struct Allocation {
    rank: Expr,
    element_type: Type,
    /// `None` for a scalar.
    length: Option<Expr>,
    /// A variant of `farside::Layout`.
    layout: Option<TokenStream>,
    /// A variant of `farside::Device`.
    device: Option<TokenStream>,
}

impl Parse for Allocation {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let rank = input.parse()?;
        input.parse::<Token![,]>()?;
        let (element_type, length) = match input.parse()? {
            Type::Array(array) => (*array.elem, Some(array.len)),
            Type::Slice(slice) => return Err(Error::new_spanned(slice, "an array needs a length: `[T; length]`")),
            scalar_type => (scalar_type, None),
        };
        let mut allocation = Self { rank, element_type, length, layout: None, device: None };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            // The comma may be a trailing one.
            if !input.is_empty() {
                allocation.parse_option(input)?;
            }
        }
        Ok(allocation)
    }
}

impl Allocation {
    fn parse_option(&mut self, input: ParseStream) -> syn::Result<()> {
        let option: Ident = input.parse()?;
        match option.to_string().as_str() {
            "block" => self.set_layout(&option, quote!(Block)),
            "cyclic" if input.peek(token::Paren) => {
                let content;
                parenthesized!(content in input);
                let block_length: Expr = content.parse()?;
                self.set_layout(&option, quote!(Cyclic(#block_length)))
            }
            "cyclic" => self.set_layout(&option, quote!(Cyclic(1))),
            "host" => self.set_device(&option, quote!(Host)),
            "gpu" => self.set_device(&option, quote!(Gpu)),
            _ => Err(Error::new(option.span(), "expected `block`, `cyclic`, `cyclic(N)`, `host` or `gpu`")),
        }
    }

    fn set_layout(&mut self, option: &Ident, layout: TokenStream) -> syn::Result<()> {
        if self.length.is_none() {
            return Err(Error::new(option.span(), "only an array, `[T; length]`, has a layout"));
        }
        if self.layout.is_some() {
            return Err(Error::new(option.span(), "the array already has a layout"));
        }
        self.layout = Some(layout);
        Ok(())
    }

    fn set_device(&mut self, option: &Ident, device: TokenStream) -> syn::Result<()> {
        if self.device.is_some() {
            return Err(Error::new(option.span(), "the array already has a device"));
        }
        self.device = Some(device);
        Ok(())
    }
}

pub fn expand_allocation(Allocation { rank, element_type, length, layout, device }: Allocation) -> TokenStream {
    let device = device.unwrap_or(quote!(Host));
    let Some(length) = length else {
        return quote!(::farside::Scalar::<#element_type>::new(#rank, ::farside::Device::#device));
    };
    let layout = layout.unwrap_or(quote!(Block));
    quote! {
        ::farside::SharedArray::<#element_type>::new(#rank, #length, ::farside::Layout::#layout, ::farside::Device::#device)
    }
}
