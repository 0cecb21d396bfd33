//! Parses and expands hints such as `goal = latency, payload = 128KiB, caller(concurrency = 4), server(goal = cpu)`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::ParseStream;
use syn::{Error, Ident, LitInt, Result};

/// Each suffix of a payload size, and its multiplier.
const SIZE_UNITS: [(&str, usize); 7] =
    [("", 1), ("B", 1), ("KB", 1000), ("KiB", 1 << 10), ("MB", 1_000_000), ("MiB", 1 << 20), ("GiB", 1 << 30)];
/// This must equal `farside::rpc::MAX_PAYLOAD_BYTES`.
const MAX_PAYLOAD_BYTES: usize = 512 << 20;
const MAX_CONCURRENCY: usize = 65_536;

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Latency,
    Throughput,
    Cpu,
}

impl ToTokens for Goal {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Latency => quote!(::farside::rpc::Goal::Latency),
            Self::Throughput => quote!(::farside::rpc::Goal::Throughput),
            Self::Cpu => quote!(::farside::rpc::Goal::Cpu),
        });
    }
}

/// One set of hints. It expands to a `farside::rpc::Hints`.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    goal: Option<Goal>,
    payload: Option<usize>,
    concurrency: Option<usize>,
}

impl Hints {
    /// Parses one `key = value` item. The error for an unknown key ends with `error_suffix`.
    fn parse_item(&mut self, meta: &ParseNestedMeta, error_suffix: &str) -> Result<()> {
        if meta.path.is_ident("goal") {
            set_hint(&mut self.goal, parse_goal(meta.value()?)?, meta)
        } else if meta.path.is_ident("payload") {
            set_hint(&mut self.payload, parse_payload(meta.value()?)?, meta)
        } else if meta.path.is_ident("concurrency") {
            set_hint(&mut self.concurrency, parse_concurrency(meta.value()?)?, meta)
        } else {
            Err(Error::new_spanned(&meta.path, format!("expected `goal`, `payload` or `concurrency`{error_suffix}")))
        }
    }

    /// Takes each hint that is not set from `defaults`.
    fn with_defaults(self, defaults: Self) -> Self {
        Self {
            goal: self.goal.or(defaults.goal),
            payload: self.payload.or(defaults.payload),
            concurrency: self.concurrency.or(defaults.concurrency),
        }
    }
}

impl ToTokens for Hints {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let goal = expand_option(self.goal);
        let payload = expand_option(self.payload);
        let concurrency = expand_option(self.concurrency);
        tokens.extend(quote!(::farside::rpc::Hints { goal: #goal, payload: #payload, concurrency: #concurrency }));
    }
}

/// The hints in the attributes of a service or of a function.
#[derive(Clone, Copy, Default)]
pub struct DeclaredHints {
    caller: Hints,
    server: Hints,
    /// The hints outside `caller(..)` and `server(..)`, which are defaults for both.
    common: Hints,
}

impl DeclaredHints {
    /// Parses one item of an attribute.
    pub fn parse_item(&mut self, meta: ParseNestedMeta) -> Result<()> {
        if meta.path.is_ident("caller") {
            meta.parse_nested_meta(|meta| self.caller.parse_item(&meta, ""))
        } else if meta.path.is_ident("server") {
            meta.parse_nested_meta(|meta| self.server.parse_item(&meta, ""))
        } else {
            self.common.parse_item(&meta, ", or some of them in `caller(..)` or `server(..)`")
        }
    }

    /// Returns a function's hints for the caller. They take precedence over `service_hints`.
    pub fn resolve_caller_hints(self, service_hints: Self) -> Hints {
        self.caller.with_defaults(self.common).with_defaults(service_hints.caller).with_defaults(service_hints.common)
    }

    /// Returns a function's hints for the server. They take precedence over `service_hints`.
    pub fn resolve_server_hints(self, service_hints: Self) -> Hints {
        self.server.with_defaults(self.common).with_defaults(service_hints.server).with_defaults(service_hints.common)
    }
}

/// Sets `hint` to `value`. A hint may be repeated only with the same value.
fn set_hint<T: Copy + PartialEq>(hint: &mut Option<T>, value: T, meta: &ParseNestedMeta) -> Result<()> {
    if hint.is_some_and(|earlier_value| earlier_value != value) {
        let key = meta.path.to_token_stream();
        return Err(Error::new_spanned(&meta.path, format!("this contradicts the earlier `{key}`")));
    }
    *hint = Some(value);
    Ok(())
}

fn parse_goal(input: ParseStream) -> Result<Goal> {
    let create_error = |span| Error::new(span, "expected `latency`, `throughput` or `cpu`");
    let name: Ident = input.parse().map_err(|error| create_error(error.span()))?;
    match name.to_string().as_str() {
        "latency" => Ok(Goal::Latency),
        "throughput" => Ok(Goal::Throughput),
        "cpu" => Ok(Goal::Cpu),
        _ => Err(create_error(name.span())),
    }
}

/// Returns the unit of `number` and its span. The unit is a separate token as in `1 GiB`, a suffix, or empty.
fn parse_unit(input: ParseStream, number: &LitInt) -> Result<(String, Span)> {
    Ok(match input.parse::<Option<Ident>>()? {
        Some(unit) => (unit.to_string(), unit.span()),
        None => (number.suffix().into(), number.span()),
    })
}

fn parse_payload(input: ParseStream) -> Result<usize> {
    let number: LitInt = input.parse()?;
    let (unit, unit_span) = parse_unit(input, &number)?;
    let Some(&(_, multiplier)) = SIZE_UNITS.iter().find(|(suffix, _)| *suffix == unit) else {
        return Err(Error::new(unit_span, "expected a size such as `64`, `4KiB` or `2MiB`"));
    };
    let payload_bytes = number.base10_parse::<usize>()?.saturating_mul(multiplier);
    if payload_bytes > MAX_PAYLOAD_BYTES {
        return Err(Error::new(number.span(), format!("`payload` must be at most {}MiB", MAX_PAYLOAD_BYTES >> 20)));
    }
    Ok(payload_bytes)
}

fn parse_concurrency(input: ParseStream) -> Result<usize> {
    let number: LitInt = input.parse()?;
    let (unit, unit_span) = parse_unit(input, &number)?;
    if !unit.is_empty() {
        return Err(Error::new(unit_span, "expected a number"));
    }
    let concurrency = number.base10_parse()?;
    if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
        return Err(Error::new(number.span(), format!("`concurrency` must be from 1 to {MAX_CONCURRENCY}")));
    }
    Ok(concurrency)
}

fn expand_option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
