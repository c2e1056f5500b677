//! Undoes a message's `Content-Encoding`, a bounded piece at a time.

use std::io::{self, Write};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

/// A body that passes as it is, until it is told to [`unpack`](Self::unpack).
pub struct Unpacked<B> {
    pub source: B,
    unpacker: Option<Box<Unpacker>>,
}

/// The state of one compressed body.
struct Unpacker {
    /// What has arrived and is not yet unpacked.
    packed: Bytes,
    decoder: Decoder,
    is_open: bool,
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

/// valetkey asks for no encoding, and the server has used one that it cannot undo.
#[derive(Debug, thiserror::Error)]
#[error(
    "its reply has the Content-Encoding `{0:.64}`, in which no secret can be found; only gzip and deflate are read"
)]
pub struct UnknownEncoding(String);

impl<B> Unpacked<B> {
    pub fn new(source: B) -> Self {
        Self { source, unpacker: None }
    }

    /// Undoes the `Content-Encoding` in `headers` as the body is read. Returns whether there is one.
    pub fn unpack(&mut self, headers: &HeaderMap) -> Result<bool, UnknownEncoding> {
        self.unpacker = Unpacker::from_headers(headers)?;
        Ok(self.unpacker.is_some())
    }
}

impl<B: Body<Data = Bytes, Error = hyper::Error> + Unpin> Body for Unpacked<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { source, unpacker } = self.get_mut();
        let Some(unpacker) = unpacker else {
            return Pin::new(source).poll_frame(task).map_err(Into::into);
        };
        while unpacker.packed.is_empty() {
            match ready!(Pin::new(&mut *source).poll_frame(task)) {
                Some(frame) => unpacker.packed = frame?.into_data().unwrap_or_default(),
                None => return Poll::Ready(unpacker.finish()?.map(|rest| Ok(Frame::data(rest)))),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(unpacker.unpack_some()?))))
    }

    fn is_end_stream(&self) -> bool {
        self.unpacker.is_none() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.unpacker.is_some() { SizeHint::default() } else { self.source.size_hint() }
    }
}

impl Unpacker {
    /// `None` if the body is not encoded.
    fn from_headers(headers: &HeaderMap) -> Result<Option<Box<Self>>, UnknownEncoding> {
        if !headers.contains_key(CONTENT_ENCODING) {
            return Ok(None);
        }
        let names = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()));
        let decoder = match &*names.collect::<Vec<_>>().join(", ").to_ascii_lowercase() {
            "" | "identity" => return Ok(None),
            "gzip" | "x-gzip" => Decoder::Gzip(MultiGzDecoder::new(Vec::new())),
            "deflate" => Decoder::Deflate(ZlibDecoder::new(Vec::new())),
            other => return Err(UnknownEncoding(other.to_owned())),
        };
        Ok(Some(Box::new(Self { packed: Bytes::new(), decoder, is_open: false })))
    }

    /// One write unpacks only as much as the decoder's buffer holds, so the reader can stop at its limit.
    fn unpack_some(&mut self) -> io::Result<Bytes> {
        let writer: &mut dyn Write = match &mut self.decoder {
            Decoder::Gzip(it) => it,
            Decoder::Deflate(it) => it,
        };
        match writer.write(&self.packed)? {
            0 => return Err(io::ErrorKind::InvalidData.into()),
            used => self.packed.advance(used),
        }
        writer.flush()?;
        self.is_open = true;
        Ok(self.take_output())
    }

    /// What is left at the body's end. It fails if a gzip stream lacks its checksum.
    fn finish(&mut self) -> io::Result<Option<Bytes>> {
        if !mem::take(&mut self.is_open) {
            return Ok(None);
        }
        match &mut self.decoder {
            Decoder::Gzip(it) => it.try_finish()?,
            Decoder::Deflate(it) => it.try_finish()?,
        }
        Ok(Some(self.take_output()))
    }

    fn take_output(&mut self) -> Bytes {
        match &mut self.decoder {
            Decoder::Gzip(it) => mem::take(it.get_mut()).into(),
            Decoder::Deflate(it) => mem::take(it.get_mut()).into(),
        }
    }
}
