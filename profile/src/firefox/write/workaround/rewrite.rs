//! Changes entries of a map, or elements of a sequence, while another type serialises it.

use std::cell::RefCell;

use serde::ser::{Error, Impossible, Serialize, SerializeMap, SerializeSeq, Serializer};

/// What to do with the parts of one map or sequence. By default they pass unchanged.
pub trait Rule {
    fn entry<M: SerializeMap>(
        &mut self,
        map: &mut M,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        map.serialize_entry(key, value)
    }

    fn after_entries<M: SerializeMap>(&mut self, _map: &mut M) -> Result<(), M::Error> {
        Ok(())
    }

    fn element<S: SerializeSeq>(
        &mut self,
        sequence: &mut S,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), S::Error> {
        sequence.serialize_element(value)
    }
}

/// Serialises as the value does, under the rule.
pub fn rewritten<T: Serialize + ?Sized>(value: &T, rule: impl Rule) -> impl Serialize {
    Rewritten(value, RefCell::new(rule))
}

struct Rewritten<'a, T: ?Sized, R>(&'a T, RefCell<R>);

impl<T: Serialize + ?Sized, R: Rule> Serialize for Rewritten<'_, T, R> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Rewriter { inner, rule: &mut *self.1.borrow_mut() })
    }
}

struct Rewriter<'a, S, R> {
    inner: S,
    rule: &'a mut R,
}

fn unsupported<T, E: Error>() -> Result<T, E> {
    Err(E::custom("only whole entries of a map and elements of a sequence can be rewritten"))
}

macro_rules! refuse {
    ($($method:ident$(<$value:ident>)?($($argument:ty),*) -> $result:ident;)*) => {$(
        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $argument),*) -> Result<Self::$result, S::Error> {
            unsupported()
        }
    )*};
}

impl<'a, S: Serializer, R: Rule> Serializer for Rewriter<'a, S, R> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeMap = Rewriter<'a, S::SerializeMap, R>;
    type SerializeSeq = Rewriter<'a, S::SerializeSeq, R>;
    type SerializeTuple = Impossible<S::Ok, S::Error>;
    type SerializeTupleStruct = Impossible<S::Ok, S::Error>;
    type SerializeTupleVariant = Impossible<S::Ok, S::Error>;
    type SerializeStruct = Impossible<S::Ok, S::Error>;
    type SerializeStructVariant = Impossible<S::Ok, S::Error>;

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        Ok(Rewriter { inner: self.inner.serialize_map(None)?, rule: self.rule })
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        Ok(Rewriter { inner: self.inner.serialize_seq(None)?, rule: self.rule })
    }

    refuse! {
        serialize_bool(bool) -> Ok; serialize_char(char) -> Ok; serialize_str(&str) -> Ok; serialize_bytes(&[u8]) -> Ok;
        serialize_i8(i8) -> Ok; serialize_i16(i16) -> Ok; serialize_i32(i32) -> Ok; serialize_i64(i64) -> Ok;
        serialize_u8(u8) -> Ok; serialize_u16(u16) -> Ok; serialize_u32(u32) -> Ok; serialize_u64(u64) -> Ok;
        serialize_f32(f32) -> Ok; serialize_f64(f64) -> Ok; serialize_none() -> Ok; serialize_some<T>(&T) -> Ok;
        serialize_unit() -> Ok; serialize_unit_struct(&'static str) -> Ok;
        serialize_unit_variant(&'static str, u32, &'static str) -> Ok;
        serialize_newtype_struct<T>(&'static str, &T) -> Ok;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> Ok;
        serialize_tuple(usize) -> SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> SerializeTupleVariant;
        serialize_struct(&'static str, usize) -> SerializeStruct;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> SerializeStructVariant;
    }
}

impl<M: SerializeMap, R: Rule> SerializeMap for Rewriter<'_, M, R> {
    type Ok = M::Ok;
    type Error = M::Error;

    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(
        &mut self,
        key: &K,
        value: &V,
    ) -> Result<(), M::Error> {
        match serde_json::to_value(key) {
            Ok(serde_json::Value::String(key)) => self.rule.entry(&mut self.inner, &key, value),
            _ => unsupported(),
        }
    }

    fn serialize_key<T: Serialize + ?Sized>(&mut self, _: &T) -> Result<(), M::Error> {
        unsupported()
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, _: &T) -> Result<(), M::Error> {
        unsupported()
    }

    fn end(mut self) -> Result<M::Ok, M::Error> {
        self.rule.after_entries(&mut self.inner)?;
        self.inner.end()
    }
}

impl<S: SerializeSeq, R: Rule> SerializeSeq for Rewriter<'_, S, R> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        self.rule.element(&mut self.inner, value)
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.inner.end()
    }
}
