//! NumPy's data types, and their conversion to and from the `descr` entry of a `.npy` header.
//!
//! A `descr` is a Python literal: a string such as `'<f8'` for a scalar, or a list of `(name, descr)` or
//! `(name, descr, shape)` tuples for a record.

use py_literal::Value;

use crate::types::plain::NumberClass;
use crate::types::type_descriptor::TypeDescriptor;

/// An array of `shape` items of the type `base`. The shape is empty for a single item.
#[derive(Clone, Debug, PartialEq)]
pub struct Dtype {
    pub shape: Vec<usize>,
    pub base: BaseDtype,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BaseDtype {
    Number(ScalarDtype),
    /// The names and types of contiguous fields. Padding is a field with an empty name.
    Record(Vec<(String, Dtype)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScalarDtype {
    /// `None` for raw bytes.
    pub class: Option<NumberClass>,
    pub size_bytes: usize,
    pub is_big_endian: bool,
}

impl Dtype {
    pub fn from_type_descriptor(descriptor: &TypeDescriptor) -> Self {
        match descriptor {
            &TypeDescriptor::Number { class, size_bytes, .. } => {
                let scalar = ScalarDtype { class, size_bytes, is_big_endian: false };
                Self { shape: Vec::new(), base: BaseDtype::Number(scalar) }
            }
            TypeDescriptor::Struct { fields, .. } => {
                let fields = fields.iter().map(|(name, field)| (name.to_string(), Self::from_type_descriptor(field)));
                Self { shape: Vec::new(), base: BaseDtype::Record(fields.collect()) }
            }
            TypeDescriptor::Array(item, length) => {
                let mut dtype = Self::from_type_descriptor(item);
                dtype.shape.insert(0, *length);
                dtype
            }
        }
    }

    /// The result saturates at `usize::MAX`, because a file's header can declare any shape.
    pub fn compute_size_bytes(&self) -> usize {
        self.shape.iter().copied().fold(self.base.compute_size_bytes(), usize::saturating_mul)
    }
}

impl BaseDtype {
    pub fn compute_size_bytes(&self) -> usize {
        match self {
            Self::Number(scalar) => scalar.size_bytes,
            Self::Record(fields) => {
                fields.iter().map(|(_, dtype)| dtype.compute_size_bytes()).fold(0, usize::saturating_add)
            }
        }
    }

    pub fn to_descr(&self) -> Value {
        match self {
            Self::Number(scalar) => Value::String(scalar.format_type_string()),
            Self::Record(fields) => Value::List(fields.iter().map(|(name, dtype)| encode_field(name, dtype)).collect()),
        }
    }

    /// Returns `None` if `descr` contains any type other than integers, booleans, float32, float64 and raw bytes.
    pub fn parse_descr(descr: &Value) -> Option<Self> {
        if let Value::String(type_string) = descr {
            return ScalarDtype::parse_type_string(type_string).map(Self::Number);
        }
        let fields = descr.as_list()?.iter().map(parse_field).collect::<Option<_>>()?;
        Some(Self::Record(fields))
    }
}

fn encode_field(name: &str, dtype: &Dtype) -> Value {
    let mut entries = vec![Value::String(name.into()), dtype.base.to_descr()];
    if !dtype.shape.is_empty() {
        entries.push(Value::Tuple(dtype.shape.iter().map(|&length| Value::Integer(length.into())).collect()));
    }
    Value::Tuple(entries)
}

/// Returns the name and the type of a record's field, or `None` if `field` is malformed or its type is unsupported.
fn parse_field(field: &Value) -> Option<(String, Dtype)> {
    let [name, descr, optional_entries @ ..] = &field.as_tuple()?[..] else { return None };
    let mut shape = Vec::new();
    if let Some(lengths) = optional_entries.first() {
        for length in lengths.as_tuple()? {
            shape.push(length.as_integer()?.try_into().ok()?);
        }
    }
    // A field that has a title is named by a `(title, name)` tuple.
    let name = name.as_tuple().and_then(|pair| pair.get(1)).unwrap_or(name).as_string()?;
    Some((name.clone(), Dtype { shape, base: BaseDtype::parse_descr(descr)? }))
}

impl ScalarDtype {
    /// Formats the byte order, the kind and the size, such as `<f8`.
    fn format_type_string(self) -> String {
        let byte_order = if self.size_bytes == 1 || self.class.is_none() {
            '|'
        } else if self.is_big_endian {
            '>'
        } else {
            '<'
        };
        let kind = match self.class {
            Some(NumberClass::Unsigned) => 'u',
            Some(NumberClass::Signed) => 'i',
            Some(NumberClass::Float) => 'f',
            None => 'V',
        };
        format!("{byte_order}{kind}{}", self.size_bytes)
    }

    /// Returns `None` for an unsupported type. A boolean (`b1`) is read as a `u8`, and `V` means raw bytes.
    fn parse_type_string(type_string: &str) -> Option<Self> {
        let (kind, size_digits) = type_string.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
        let size_bytes = size_digits.parse().ok()?;
        let class = match (kind, size_bytes) {
            ("b", 1) | ("u", 1 | 2 | 4 | 8) => Some(NumberClass::Unsigned),
            ("i", 1 | 2 | 4 | 8) => Some(NumberClass::Signed),
            ("f", 4 | 8) => Some(NumberClass::Float),
            ("V", _) => None,
            _ => return None,
        };
        let is_big_endian = type_string.starts_with('>') && size_bytes > 1 && class.is_some();
        Some(Self { class, size_bytes, is_big_endian })
    }
}
