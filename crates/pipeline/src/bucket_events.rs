//! What buckets say when an object arrives. An event is only a hint to look at that object, so it
//! does not matter how often, or in which order, events come.

use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub struct Notice {
    /// As `s3://BUCKET/KEY` or `az://CONTAINER/NAME`.
    pub files: Vec<String>,
    /// Event Grid wants this back before it sends events in its own schema.
    pub validation_code: Option<String>,
}

/// Reads S3's and MinIO's `Records`, an event of EventBridge, or Event Grid's events in its own
/// schema or as CloudEvents. Events about anything else are passed over.
pub fn read(body: &Value) -> Notice {
    let mut notice = Notice::default();
    let events = body.get("Records").unwrap_or(body);
    for event in events.as_array().map_or(std::slice::from_ref(events), Vec::as_slice) {
        let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str);
        if let Some((bucket, key)) = text("/s3/bucket/name").zip(text("/s3/object/key")) {
            // Encoded as in a form, with `+` for a space.
            let pair = format!("key={}", key.replace('&', "%26"));
            notice.files.extend(
                url::form_urlencoded::parse(pair.as_bytes())
                    .map(|(_, key)| format!("s3://{bucket}/{key}")),
            );
        } else if let Some((bucket, key)) =
            text("/detail/bucket/name").zip(text("/detail/object/key"))
        {
            notice.files.push(format!("s3://{bucket}/{key}"));
        } else if let Some(blob) = text("/subject")
            .and_then(|subject| subject.strip_prefix("/blobServices/default/containers/"))
        {
            notice.files.push(format!("az://{}", blob.replacen("/blobs/", "/", 1)));
        } else if text("/eventType") == Some("Microsoft.EventGrid.SubscriptionValidationEvent") {
            notice.validation_code = text("/data/validationCode").map(str::to_owned);
        }
    }
    notice
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_spelling_gives_the_objects_own_name() {
        let record = json!({"s3": {"bucket": {"name": "b"}, "object": {"key": "in%2Fday%3D1%2Fa+b%2B%E9%9B%86.csv"}}});
        assert_eq!(read(&json!({"Records": [record]})).files, ["s3://b/in/day=1/a b+集.csv"]);
        let blob = json!({"subject": "/blobServices/default/containers/c/blobs/in/blobs/a+b.csv"});
        for body in [json!([blob, {"subject": "other"}]), blob] {
            assert_eq!(read(&body).files, ["az://c/in/blobs/a+b.csv"]);
        }
    }
}
