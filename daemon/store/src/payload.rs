//! Events and blobs as they are stored: an LZ4 block after its size, but a small event as text.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::sqlite::{SqliteArgumentsBuffer, SqliteTypeInfo, SqliteValueRef};
use sqlx::{Decode, Encode, Sqlite, Type, ValueRef};

/// A shorter one has too few repeats to gain much.
const COMPRESSED_FROM_BYTES: usize = 1024;

pub(crate) struct Payload<T = String>(pub(crate) T);

pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(bytes)
}

/// A blob's bytes.
pub(crate) struct Decompressed(pub(crate) Vec<u8>);

impl Type<Sqlite> for Decompressed {
    fn type_info() -> SqliteTypeInfo {
        <[u8]>::type_info()
    }
}

impl<'r> Decode<'r, Sqlite> for Decompressed {
    fn decode(value: SqliteValueRef<'r>) -> Result<Self, BoxDynError> {
        let block: &[u8] = Decode::<Sqlite>::decode(value)?;
        Ok(Self(lz4_flex::block::decompress_size_prepended(block)?))
    }
}

impl<T> Type<Sqlite> for Payload<T> {
    fn type_info() -> SqliteTypeInfo {
        <[u8]>::type_info()
    }

    fn compatible(kind: &SqliteTypeInfo) -> bool {
        <[u8]>::compatible(kind)
    }
}

impl Encode<'_, Sqlite> for Payload<&str> {
    fn encode_by_ref(&self, buffer: &mut SqliteArgumentsBuffer) -> Result<IsNull, BoxDynError> {
        if self.0.len() < COMPRESSED_FROM_BYTES {
            return Encode::<Sqlite>::encode(self.0, buffer);
        }
        Encode::<Sqlite>::encode(compress(self.0.as_bytes()), buffer)
    }
}

impl<'r> Decode<'r, Sqlite> for Payload {
    fn decode(value: SqliteValueRef<'r>) -> Result<Self, BoxDynError> {
        if *value.type_info() != <[u8]>::type_info() {
            return Decode::<Sqlite>::decode(value).map(Self);
        }
        Ok(Self(String::from_utf8(Decompressed::decode(value)?.0)?))
    }
}
