//! A bucket on S3, or a container on Azure.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
    WriteMultipart,
};
use tokio::runtime::Runtime;
use url::Url;

use crate::Listed;

const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;

/// Requests run on threads of their own, so any thread can wait for one.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .thread_name("storage")
        .enable_all()
        .build()
        .expect("threads can be started")
});

#[derive(Debug, Clone)]
pub(crate) struct Remote {
    pub store: Arc<dyn ObjectStore>,
    /// Without options, which may be secret.
    pub url: Url,
    prefix: Path,
}

impl Remote {
    /// Options in the address go over the `AWS_*` and `AZURE_*` variables, whose names they share.
    pub fn new(address: &str) -> io::Result<Self> {
        let expected = || io::Error::other("expected s3://BUCKET/PREFIX or az://CONTAINER/PREFIX");
        let mut url =
            Url::parse(address).ok().filter(|url| url.authority() == url.host_str().unwrap_or("?"));
        let url = url.as_mut().ok_or_else(expected)?;
        let options: Vec<(String, String)> = url.query_pairs().into_owned().collect();
        url.set_query(None);
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let retries = RetryConfig { retry_timeout: Duration::from_secs(30), ..Default::default() };
        let unknown = |name: &str| io::Error::other(format!("there is no option `{name}`"));
        macro_rules! build {
            ($builder:ty, $key:ty) => {{
                // Only an endpoint that the operator spelt with `http://` is reached without TLS.
                let plain = <$key>::Client(ClientConfigKey::AllowHttp);
                let mut builder =
                    <$builder>::from_env().with_url(url.as_str()).with_config(plain, "true");
                for (name, value) in &options {
                    builder = builder.with_config(name.parse().map_err(|_| unknown(name))?, value);
                }
                let connector = SpawnedReqwestConnector::new(RUNTIME.handle().clone());
                Arc::new(builder.with_retry(retries).with_http_connector(connector).build()?)
            }};
        }
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" => build!(AmazonS3Builder, object_store::aws::AmazonS3ConfigKey),
            "az" => build!(MicrosoftAzureBuilder, object_store::azure::AzureConfigKey),
            _ => return Err(expected()),
        };
        Ok(Self {
            store,
            prefix: Path::from_url_path(url.path()).map_err(io::Error::other)?,
            url: url.clone(),
        })
    }

    /// Runs a request on one object, and names the object in its error.
    fn request<T: Send + 'static, F>(
        &self,
        name: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        let path = Path::parse(format!("{}/{name}", self.prefix)).map_err(io::Error::other)?;
        let (done, outcome) = std::sync::mpsc::sync_channel(1);
        let request = request(self.store.clone(), path);
        RUNTIME.spawn(async move { done.send(request.await).ok() });
        let outcome = outcome.recv().map_err(io::Error::other)?;
        outcome
            .map_err(|error| io::Error::new(error.kind(), format!("{}{name}: {error}", self.url)))
    }

    /// Uploads the rest of `file`. Nothing has the name until all of it does.
    pub fn upload(&self, name: &str, mut file: File) -> io::Result<()> {
        let mut next_part = move || {
            let mut part = Vec::new();
            tokio::task::block_in_place(|| {
                file.by_ref().take(PART_BYTES as u64).read_to_end(&mut part)
            })?;
            io::Result::Ok(Bytes::from(part))
        };
        self.request(name, async move |store, path| {
            let mut part = next_part()?;
            if part.len() < PART_BYTES {
                return Ok(store.put(&path, part.into()).await.map(drop)?);
            }
            let mut upload =
                WriteMultipart::new_with_chunk_size(store.put_multipart(&path).await?, PART_BYTES);
            while !part.is_empty() {
                upload.put(part);
                match upload
                    .wait_for_capacity(PARTS_AT_ONCE)
                    .await
                    .map_err(Into::into)
                    .and_then(|()| next_part())
                {
                    Ok(next) => part = next,
                    Err(error) => {
                        let _ = upload.abort().await;
                        return Err(error);
                    }
                }
            }
            Ok(upload.finish().await.map(drop)?)
        })
    }

    pub fn get(&self, name: &str) -> io::Result<Bytes> {
        self.request(name, async |store, path| Ok(store.get(&path).await?.bytes().await?))
    }

    pub fn read(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.request(name, async move |store, path| Ok(store.get_range(&path, range).await?))
    }

    pub fn head(&self, name: &str) -> io::Result<Listed> {
        self.request(name, async |store, path| Ok(store.head(&path).await?))
            .map(|object| self.listed(object))
    }

    pub fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        let listing = self.request(folder, async |store, path| {
            Ok(store.list_with_delimiter(Some(&path)).await?)
        })?;
        Ok(listing.objects.into_iter().map(|object| self.listed(object)).collect())
    }

    pub fn list_within(&self, folder: &str) -> io::Result<Vec<Listed>> {
        let objects: Vec<_> = self.request(folder, async |store, path| {
            Ok(store.list(Some(&path)).try_collect().await?)
        })?;
        Ok(objects.into_iter().map(|object| self.listed(object)).collect())
    }

    fn listed(&self, object: ObjectMeta) -> Listed {
        let name = object.location.as_ref()[self.prefix.as_ref().len()..]
            .trim_start_matches('/')
            .to_owned();
        // A listing and a HEAD quote the same tag differently.
        let version = object.e_tag.unwrap_or_default().trim_matches('"').to_owned();
        Listed { name, size: object.size, version, modified: object.last_modified.into() }
    }

    pub fn delete(&self, name: &str) -> io::Result<()> {
        self.request(name, async |store, path| Ok(store.delete(&path).await?))
    }

    /// The object is written again, unless another erasure came between, which this would undo.
    pub fn erase(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        self.request(name, async move |store, path| {
            loop {
                let object = store.get(&path).await?;
                let seen = UpdateVersion {
                    e_tag: object.meta.e_tag.clone(),
                    version: object.meta.version.clone(),
                };
                let mut content = Vec::from(object.bytes().await?);
                content
                    .get_mut(range.start as usize..range.end as usize)
                    .unwrap_or_default()
                    .fill(0);
                match store.put_opts(&path, content.into(), PutMode::Update(seen).into()).await {
                    Err(object_store::Error::Precondition { .. }) => {}
                    written => return Ok(written.map(drop)?),
                }
            }
        })
    }
}
