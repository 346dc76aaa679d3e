//! Encodes a value as JSON, unless it would read back as another.
//!
//! serde_json writes `null` for a float that is not finite, and for `Some` of anything that is `null`.
//! Either then reads as `None`, so a second pass looks for them in a value whose JSON has a `null`.

use serde::ser::{self, Error as _, Serialize};
use serde_json::{Error, Result};

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string(value)?;
    if text.contains("null") {
        value.serialize(Check)?;
    }
    Ok(text.into_bytes())
}

/// The length of a value's JSON, as far as it can be written.
pub fn length(value: &impl Serialize) -> usize {
    struct Count(usize);
    impl std::io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut count = Count(0);
    let _ = serde_json::to_writer(&mut count, value);
    count.0
}

/// Writes nothing. Returns whether the value is written as `null`.
struct Check;

macro_rules! never_null {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<bool> {
            Ok(false)
        }
    )*};
}

macro_rules! opens {
    ($($method:ident($($argument:ty),*) $kind:ident)*) => {$(
        type $kind = Self;

        fn $method(self, $(_: $argument),*) -> Result<Self> {
            Ok(self)
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Check {
    type Ok = bool;
    type Error = Error;

    never_null! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit_variant(Name, u32, Name)
    }

    opens! {
        serialize_seq(Option<usize>) SerializeSeq
        serialize_tuple(usize) SerializeTuple
        serialize_tuple_struct(Name, usize) SerializeTupleStruct
        serialize_tuple_variant(Name, u32, Name, usize) SerializeTupleVariant
        serialize_map(Option<usize>) SerializeMap
        serialize_struct(Name, usize) SerializeStruct
        serialize_struct_variant(Name, u32, Name, usize) SerializeStructVariant
    }

    fn serialize_f32(self, float: f32) -> Result<bool> {
        self.serialize_f64(float.into())
    }

    fn serialize_f64(self, float: f64) -> Result<bool> {
        if float.is_finite() { Ok(false) } else { Err(Error::custom(format_args!("JSON has no {float}"))) }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<bool> {
        match value.serialize(self)? {
            true => Err(Error::custom("JSON cannot tell Some(null) from None")),
            false => Ok(false),
        }
    }

    fn serialize_none(self) -> Result<bool> {
        Ok(true)
    }

    fn serialize_unit(self) -> Result<bool> {
        Ok(true)
    }

    fn serialize_unit_struct(self, _: Name) -> Result<bool> {
        Ok(true)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<bool> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<bool> {
        value.serialize(self).map(|_| false)
    }
}

macro_rules! checks_each_part {
    ($($kind:ident: $($method:ident($($name:ty)?))+;)*) => {$(
        impl ser::$kind for Check {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Result<()> {
                part.serialize(Check).map(drop)
            })+

            fn end(self) -> Result<bool> {
                Ok(false)
            }
        }
    )*};
}

checks_each_part! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}
