//! JSON that is generated while it is written, so that a long list is never in memory at once.

use std::cell::RefCell;
use std::io;
use std::io::Write;

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::{Formatter, PrettyFormatter};

pub(super) type JsonFields<'a> = Vec<(String, Json<'a>)>;

pub(super) enum Json<'a> {
    Value(Value),
    List(RefCell<Box<dyn Iterator<Item = Json<'a>> + 'a>>),
    Map(RefCell<Box<dyn Iterator<Item = (String, Json<'a>)> + 'a>>),
}

impl<'a> Json<'a> {
    pub fn of(value: impl Into<Value>) -> Self {
        Self::Value(value.into())
    }

    pub fn list<T: Into<Value>>(items: impl Iterator<Item = T> + 'a) -> Self {
        Self::List(RefCell::new(Box::new(items.map(|item| Self::Value(item.into())))))
    }

    pub fn map(entries: impl Iterator<Item = (String, Self)> + 'a) -> Self {
        Self::Map(RefCell::new(Box::new(entries)))
    }

    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        Ok(self.serialize(&mut serde_json::Serializer::with_formatter(out, SpacedColons::default()))?)
    }
}

/// The members of a JSON object.
pub(super) fn fields<'a>(object: Value) -> JsonFields<'a> {
    let Value::Object(members) = object else { unreachable!("only objects have fields") };
    members.into_iter().map(|(name, value)| (name, Json::Value(value))).collect()
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::List(items) => serializer.collect_seq(&mut *items.borrow_mut()),
            Self::Map(entries) => serializer.collect_map(&mut *entries.borrow_mut()),
        }
    }
}

/// Scripts written for ZooKeeper search its replies for text such as `"error" : null`.
#[derive(Default)]
struct SpacedColons(PrettyFormatter<'static>);

macro_rules! delegate {
    ($($method:ident($($flag:ident)?))*) => {$(
        fn $method<W: Write + ?Sized>(&mut self, out: &mut W $(, $flag: bool)?) -> io::Result<()> {
            self.0.$method(out $(, $flag)?)
        }
    )*};
}

impl Formatter for SpacedColons {
    delegate! {
        begin_array() end_array() begin_array_value(first) end_array_value()
        begin_object() end_object() begin_object_key(first) end_object_value()
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b" : ")
    }
}
