//! The values that go into a statement and come out of a row, for either engine.

use bytes::Bytes;
use cluster_proto::ids::TaskNumber;
use prost::Message;
use rusqlite::{
    ToSql,
    types::{FromSql, ValueRef},
};
use tokio_postgres::types::Type;

use super::{Result, RowId, StoreError};

/// As PostgreSQL is sent it. SQLite binds each parameter as it is.
#[derive(PartialEq, Eq, Hash)]
pub enum Value {
    Number(Option<i64>),
    Flag(bool),
    Blob(Vec<u8>),
    Numbers(Vec<Option<i64>>),
    Flags(Vec<bool>),
    Blobs(Vec<Vec<u8>>),
}

impl Value {
    /// Adds a row to the arrays of its columns, and returns about how many bytes that takes.
    pub fn append(columns: &mut Vec<Self>, row: Vec<Self>) -> usize {
        if columns.is_empty() {
            columns.extend(row.iter().map(|value| match value {
                Self::Number(_) => Self::Numbers(Vec::new()),
                Self::Flag(_) => Self::Flags(Vec::new()),
                _ => Self::Blobs(Vec::new()),
            }));
        }
        let mut bytes = 12 * row.len();
        for (column, value) in columns.iter_mut().zip(row) {
            match (column, value) {
                (Self::Numbers(numbers), Self::Number(number)) => numbers.push(number),
                (Self::Flags(flags), Self::Flag(flag)) => flags.push(flag),
                (Self::Blobs(blobs), Self::Blob(blob)) => {
                    bytes += blob.len();
                    blobs.push(blob);
                }
                _ => unreachable!("a column's values are plain, and of one type"),
            }
        }
        bytes
    }
}

pub trait Param: ToSql {
    fn value(&self) -> Value;
}

macro_rules! params {
    ($($kind:ty),+ => |$it:ident| $value:expr) => {$(
        impl Param for $kind {
            fn value(&self) -> Value {
                let $it = self;
                $value
            }
        }
    )+};
}

params!(u8, i32, u32, RowId => |number| Value::Number(Some(i64::from(*number))));
params!(i64 => |number| Value::Number(Some(*number)));
params!(Option<i64> => |number| Value::Number(*number));
params!(bool => |flag| Value::Flag(*flag));
params!(str, String => |text| Value::Blob(text.as_bytes().to_vec()));
params!([u8], [u8; 16], [u8; 32], Vec<u8> => |bytes| Value::Blob(bytes.to_vec()));

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value {
        T::value(self)
    }
}

pub trait Params: rusqlite::Params {
    fn values(&self) -> Vec<Value>;
}

impl Params for [&(dyn ToSql + Send + Sync); 0] {
    fn values(&self) -> Vec<Value> {
        Vec::new()
    }
}

macro_rules! lists {
    ($($length:literal)+; $(($($name:ident $place:tt),+))+) => {
        $(impl<T: Param> Params for [T; $length] {
            fn values(&self) -> Vec<Value> {
                self.iter().map(T::value).collect()
            }
        })+
        $(impl<$($name: Param),+> Params for ($($name,)+) {
            fn values(&self) -> Vec<Value> {
                vec![$(self.$place.value()),+]
            }
        })+
    };
}

lists!(1 2; (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl<'a> Row<'a> {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.value(column)?).map_err(damaged)
    }

    pub fn value(&self, column: usize) -> Result<ValueRef<'a>> {
        fn read<'a, T: tokio_postgres::types::FromSql<'a>>(
            row: &'a tokio_postgres::Row,
            column: usize,
            wrap: impl FnOnce(T) -> ValueRef<'a>,
        ) -> Result<ValueRef<'a>> {
            let value: Option<T> = row.try_get(column).map_err(damaged)?;
            Ok(value.map_or(ValueRef::Null, wrap))
        }
        match *self {
            Self::Sqlite(row) => Ok(row.get_ref(column)?),
            Self::Postgres(row) => match *row.columns()[column].type_() {
                Type::INT8 => read(row, column, ValueRef::Integer),
                Type::INT4 => read(row, column, |it: i32| ValueRef::Integer(it.into())),
                Type::BOOL => read(row, column, |it: bool| ValueRef::Integer(it.into())),
                Type::FLOAT8 => read(row, column, ValueRef::Real),
                _ => read(row, column, ValueRef::Blob),
            },
        }
    }
}

pub fn task_in(row: &Row, column: usize) -> Result<TaskNumber> {
    Ok(row.get::<RowId>(column)?.task())
}

pub fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<i64>(column)? as u64)
}

pub fn blob<'a>(row: &Row<'a>, column: usize) -> Result<&'a [u8]> {
    row.value(column)?.as_blob().map_err(damaged)
}

pub fn text(row: &Row, column: usize) -> Result<String> {
    String::from_utf8(row.value(column)?.as_bytes().map_err(damaged)?.to_vec()).map_err(damaged)
}

/// Copies the column once, and lets the message's byte fields share that copy.
pub fn message<M: Message + Default>(row: &Row, column: usize) -> Result<M> {
    Ok(M::decode(Bytes::copy_from_slice(blob(row, column)?))?)
}

fn damaged(error: impl ToString) -> StoreError {
    StoreError::Record(error.to_string())
}
