//! OpenAI's Chat Completions, and the many servers that speak it.

mod read;
mod write;

use bytes::Bytes;
use conatus_core::model::Request;

use super::{Codec, Draft, Target};
use crate::failure::Failure;

pub(super) struct Chat;

impl Codec for Chat {
    fn write(&self, target: &Target, request: Request<'_>, stream: bool) -> Result<Bytes, Failure> {
        write::request(target, request, stream)
    }

    fn read_event(&self, event: &[u8], draft: &mut Draft<'_, '_>) -> Result<(), Failure> {
        read::completion(event, false, draft)
    }

    fn read_whole(&self, body: &[u8], draft: &mut Draft<'_, '_>) -> Result<(), Failure> {
        read::completion(body, true, draft)
    }
}
