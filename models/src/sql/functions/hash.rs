//! Digests and checksums.

use super::binary::{bytes, hex};
use super::{Entry, entry, string, text_of};

pub(super) const ALL: &[Entry] = &[
    entry("SHA1 SHA", "t w", |args, _| {
        string(hex(&sha1_smol::Sha1::from(bytes(&text_of(&args[0])))
            .digest()
            .bytes()))
    }),
    #[cfg(feature = "hashes")]
    entry("MD5", "t w", |args, _| {
        string(hex(&md5::compute(bytes(&text_of(&args[0]))).0))
    }),
    #[cfg(feature = "hashes")]
    entry("SHA2", "ti w", |args, _| {
        use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
        let bytes = bytes(&text_of(&args[0]));
        string(match args[1].rounded() {
            224 => hex(&Sha224::digest(bytes)),
            0 | 256 => hex(&Sha256::digest(bytes)),
            384 => hex(&Sha384::digest(bytes)),
            512 => hex(&Sha512::digest(bytes)),
            _ => return Ok(Default::default()),
        })
    }),
    #[cfg(feature = "hashes")]
    entry("CRC32", "t u", |args, _| {
        Ok(i64::from(crc32fast::hash(&bytes(&text_of(&args[0])))).into())
    }),
];
