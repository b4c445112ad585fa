//! Files as they come in a request, and as they go in a response.

use std::path::PathBuf;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use shukei_formats::read::Input;
use shukei_model::{Invalid, limits};
use shukei_service::{Download, Service, ServiceError};
use tokio::io::AsyncWriteExt;

use crate::extract::{Answer, too_large, within_time};
use crate::problem::Problem;

const MOST_FILES: usize = 10_000;

/// A request's files, which are on disk for as long as this lives.
pub(crate) struct Upload {
    folder: tempfile::TempDir,
    /// Each with the name of its part, if the body is a form.
    pub files: Vec<(Option<String>, Input)>,
    bytes: usize,
}

fn unreadable(why: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, why.to_string())
}

impl Upload {
    /// The body is one file, perhaps of that name, or a form of several.
    pub async fn of(service: &Service, mut request: Request, name: Option<String>) -> Answer<Self> {
        let mut upload = Self { folder: service.scratch_folder()?, files: Vec::new(), bytes: 0 };
        let media_type = request.headers().get(header::CONTENT_TYPE);
        if !media_type.is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
            upload.add(None, name, request.into_body().into_data_stream()).await?;
            return Ok(upload);
        }
        DefaultBodyLimit::max(limits::UPLOAD_BYTES).apply(&mut request);
        let mut form = Multipart::from_request(request, &()).await.map_err(unreadable)?;
        while let Some(part) = within_time(form.next_field()).await?.map_err(unreadable)? {
            let [label, name] = [part.name(), part.file_name()].map(|text| text.map(str::to_owned));
            upload.add(label, name, part).await?;
        }
        if upload.files.is_empty() { Err(unreadable("the form has no file")) } else { Ok(upload) }
    }

    async fn add(
        &mut self,
        label: Option<String>,
        name: Option<String>,
        chunks: impl Stream<Item = Result<Bytes, impl ToString>>,
    ) -> Answer<()> {
        if self.files.len() == MOST_FILES {
            return Err(unreadable(format!("a request has at most {MOST_FILES} files")));
        }
        // The sender's name for the file is never a path here.
        let path: PathBuf = self.folder.path().join(self.files.len().to_string());
        let file = tokio::fs::File::create(&path).await.map_err(ServiceError::from)?;
        let mut file = tokio::io::BufWriter::with_capacity(1 << 20, file);
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) =
            within_time(chunks.next()).await?.map(|chunk| chunk.map_err(unreadable))
        {
            let chunk = chunk?;
            self.bytes += chunk.len();
            if self.bytes > limits::UPLOAD_BYTES {
                return Err(too_large(limits::UPLOAD_BYTES));
            }
            file.write_all(&chunk).await.map_err(ServiceError::from)?;
        }
        file.flush().await.map_err(ServiceError::from)?;
        let input = Input::open(&path).map_err(|why| Invalid::new("", why.to_string()));
        self.files.push((label, input.map_err(ServiceError::from)?.sent_as(name)));
        Ok(())
    }
}

pub(crate) fn file_response(mut file: Download) -> Answer<Response> {
    let body = if file.is_at_hand {
        let chunk = file.chunks.next().transpose().map_err(ServiceError::from)?;
        axum::body::Body::from(chunk.unwrap_or_default())
    } else {
        let next = async |mut chunks: Box<dyn Iterator<Item = _> + Send>| {
            tokio::task::spawn_blocking(|| Some((chunks.next()?, chunks))).await.ok()?
        };
        axum::body::Body::from_stream(futures::stream::unfold(file.chunks, next))
    };
    let plain = file.name.replace(|c: char| !c.is_ascii(), "-");
    let mut disposition = format!("attachment; filename=\"{plain}\"");
    if plain != file.name {
        disposition +=
            &format!("; filename*=UTF-8''{}", utf8_percent_encode(&file.name, NON_ALPHANUMERIC));
    }
    let headers = [
        (header::CONTENT_TYPE, file.media_type),
        (header::CONTENT_LENGTH, file.length.to_string()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    Ok((headers, body).into_response())
}
