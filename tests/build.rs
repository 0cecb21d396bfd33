//! Generates random functions in the kernel language, for `tests/conformance/kernel_language/random.rs`.
//!
//! They never panic, and no result depends on a NaN's sign or on which zero `min` and `max` return.

use std::fmt::Write;

const SEED: u64 = 1;
const FUNCTION_COUNT: usize = 24;
const STATEMENTS_PER_FUNCTION: usize = 3;
/// Each function has one mutable variable of each type, whose name is `v_` and the type.
const TYPES: [&str; 5] = ["f64", "f32", "i32", "u8", "u64"];

// In a template, `$T` is an expression of the result's type, `$A` one of any type, `$C` a condition, `$S` a statement,
// `$V` a variable of the result's type, `$t` that type, and `$R` the function's result.
const COMMON_TEMPLATES: &[&str] = &[
    "($A as $t)",
    "($A as $t)",
    "(if $C { $T } else { $T })",
    "(match $A as u8 % 8 { 0 | 5 => $T, 1..=3 if $C => $T, _ => $T })",
    "[$T, $T][$A as usize % 2]",
    "(|value: $t| if $C { value } else { $T })($T)",
];
const FLOAT_TEMPLATES: &[&str] = &[
    "($T + $T)",
    "($T - $T)",
    "($T * $T)",
    "($T * $T + $T)",
    "($T / $T)",
    "($T % $T)",
    "(-$T)",
    "$T.abs().sqrt()",
    "$T.floor()",
    "$T.powi(3)",
    "$T.mul_add($T, $T)",
    "({ let (a, b) = ($T, $T); if a == b { a } else { a.min(b) } })",
    "({ let (a, b) = ($T, $T); if a == b { a } else { a.max(b) } })",
    "(1..4).map(|index| $T * index as $t).sum::<$t>()",
];
const INTEGER_TEMPLATES: &[&str] = &[
    "$T.wrapping_add($T)",
    "$T.wrapping_mul($T)",
    "$T.saturating_sub($T)",
    "($T ^ $T)",
    "($T & !$T)",
    "($T << ($T & 7))",
    "($T >> ($T & 7))",
    "$T.rotate_left($A as u32)",
    "$T.max($T)",
    "($T % ($T & 63 | 1))",
    "({ let divisor = $T; if divisor > 0 { $T / divisor } else { divisor } })",
];
const CONDITION_TEMPLATES: &[&str] = &["($T < $T)", "($T >= $T)", "($T != $T)", "($C && $C)", "($C || !$C)"];
const STATEMENT_TEMPLATES: &[&str] = &[
    "$V = $T;",
    "$V = $T;",
    "if $C { $S } else { $S }",
    "if $C { $S if $C { return $R; } }",
    "for index in 0..3 { $S if $C { break; } v_u8 ^= index; }",
    "for index in [3, 8] { if $C { continue; } $S v_i32 ^= index; }",
];
const RESULT: &str = "encode_float(v_f64) ^ encode_float(v_f32.into()).rotate_left(9) ^ v_i32 as u64 \
                      ^ u64::from(v_u8) << 32 ^ v_u64";

struct Generator {
    random: fastrand::Rng,
}

impl Generator {
    fn choose_item(&mut self, items: &[&'static str]) -> &'static str {
        items[self.random.usize(..items.len())]
    }

    /// Expands `template`, with parts that are nested at most `depth` deep.
    fn expand_template(&mut self, template: &str, result_type: &'static str, depth: usize) -> String {
        let mut parts = template.split('$');
        let mut code = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let any_type = self.choose_item(&TYPES);
            code += &match &part[..1] {
                "T" => self.generate_expression(result_type, depth),
                "A" => self.generate_expression(any_type, depth),
                "C" => self.generate_condition(any_type, depth),
                "S" => self.generate_statement(depth),
                "V" => format!("v_{result_type}"),
                "R" => RESULT.to_owned(),
                _ => result_type.to_owned(),
            };
            code += &part[1..];
        }
        code
    }

    fn generate_expression(&mut self, result_type: &'static str, depth: usize) -> String {
        let is_float = result_type.starts_with('f');
        if depth == 0 {
            return match self.random.u8(..5) {
                0 if is_float => format!("{}_{result_type}", f64::from(self.random.u8(..40)) / 10.0),
                0 => format!("{}_{result_type}", self.random.u8(..128)),
                1 => format!("(v_{} as {result_type})", self.choose_item(&TYPES)),
                _ => format!("v_{result_type}"),
            };
        }
        let templates = [COMMON_TEMPLATES, if is_float { FLOAT_TEMPLATES } else { INTEGER_TEMPLATES }].concat();
        let template = self.choose_item(&templates);
        self.expand_template(template, result_type, depth - 1)
    }

    fn generate_condition(&mut self, operand_type: &'static str, depth: usize) -> String {
        if depth == 0 {
            return format!("(v_{operand_type} > v_{} as {operand_type})", self.choose_item(&TYPES));
        }
        let template = self.choose_item(CONDITION_TEMPLATES);
        self.expand_template(template, operand_type, depth - 1)
    }

    fn generate_statement(&mut self, depth: usize) -> String {
        let result_type = self.choose_item(&TYPES);
        let template = if depth == 0 { STATEMENT_TEMPLATES[0] } else { self.choose_item(STATEMENT_TEMPLATES) };
        let is_assignment = template.starts_with("$V");
        self.expand_template(template, result_type, if is_assignment { 2 } else { depth - 1 })
    }
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut generator = Generator { random: fastrand::Rng::with_seed(SEED) };
    let operand_types = TYPES.join(", ");
    let variables = TYPES.map(|name| format!("mut v_{name}")).join(", ");
    let mut source = String::new();
    let mut calls = String::new();
    for index in 0..FUNCTION_COUNT {
        let _ =
            writeln!(source, "#[farside::kernel_fn]\nfn function_{index}(({variables}): ({operand_types})) -> u64 {{");
        for _ in 0..STATEMENTS_PER_FUNCTION {
            let _ = writeln!(source, "    {}", generator.generate_statement(2));
        }
        let _ = writeln!(source, "    {RESULT}\n}}");
        let _ = write!(calls, "function_{index}(operands), ");
    }
    let _ = writeln!(
        source,
        "#[farside::kernel_fn]\npub fn call_all_functions(operands: ({operand_types})) -> [u64; {FUNCTION_COUNT}] {{\n    \
         [{calls}]\n}}"
    );
    let output_directory = std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    std::fs::write(std::path::Path::new(&output_directory).join("random_functions.rs"), source)
}
