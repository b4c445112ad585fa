//! A broker's address. It is a URL but for its list of hosts, and is never put in an error.

use std::collections::BTreeMap;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{BusError, Result};

pub(crate) const EXPECTED: &str =
    "expected an address such as amqp://user:password@a,b,c, kafka://a:9092 or pulsar://a:6650";

pub(crate) struct Address {
    pub scheme: String,
    /// A user and a password.
    pub credentials: Option<(String, String)>,
    hosts: Vec<(String, Option<u16>)>,
    /// Without its first slash.
    pub path: String,
    pub options: BTreeMap<String, String>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || BusError::Refused(EXPECTED.to_owned());
        let (scheme, rest) = text.split_once("://").ok_or_else(malformed)?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let urls = hosts.split(',').map(|host| {
            let url = url::Url::parse(&format!("{scheme}://{user}{}{tail}", host.trim()));
            url.ok().filter(url::Url::has_host).ok_or_else(malformed)
        });
        let urls = urls.collect::<Result<Vec<_>>>()?;
        let (first, decoded) =
            (&urls[0], |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let host = |url: &url::Url| (url.host_str().unwrap_or_default().to_owned(), url.port());
        Ok(Self {
            scheme: first.scheme().to_owned(),
            credentials: (!user.is_empty()).then(|| {
                (decoded(first.username()), decoded(first.password().unwrap_or_default()))
            }),
            hosts: urls.iter().map(host).collect(),
            path: decoded(first.path().strip_prefix('/').unwrap_or_default()),
            options: first.query_pairs().into_owned().collect(),
        })
    }

    pub fn hosts(&self, default_port: u16) -> Vec<(String, u16)> {
        self.hosts.iter().map(|(host, port)| (host.clone(), port.unwrap_or(default_port))).collect()
    }

    pub fn take<T: FromStr>(&mut self, option: &str) -> Result<Option<T>> {
        let wrong = |_| BusError::Refused(format!("the option `{option}` has a wrong value"));
        self.options.remove(option).map(|value| value.parse().map_err(wrong)).transpose()
    }

    /// The content of the PEM file that an option names.
    pub fn take_file(&mut self, option: &str) -> Result<Option<String>> {
        let read = |path: String| {
            std::fs::read_to_string(&path)
                .map_err(|error| BusError::Refused(format!("`{option}`: {path}: {error}")))
        };
        self.options.remove(option).map(read).transpose()
    }

    /// Refuses the options that were not taken, since a misspelt one may be about security.
    pub fn finish(&self, known: &str) -> Result<()> {
        self.options.keys().next().map_or(Ok(()), |option| {
            Err(BusError::Refused(format!("there is no option `{option}`; there are {known}")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_share_the_credentials_and_the_rest() {
        let address = Address::parse("amqps://me:p%40s,s@a,b:5,[::1]/v%2F1?heartbeat=3").unwrap();
        assert_eq!(address.credentials, Some(("me".into(), "p@s,s".into())));
        assert_eq!(address.hosts(1), [("a".into(), 1), ("b".into(), 5), ("[::1]".into(), 1)]);
        assert_eq!((&*address.path, &*address.options["heartbeat"]), ("v/1", "3"));
    }

    #[test]
    fn an_error_never_repeats_the_address() {
        for wrong in
            ["hunter2", "amqp://me:hunter2@", "amqp://me:hunter2@a:x", "amqp://me:hun/ter2@a"]
        {
            let error = Address::parse(wrong).err().unwrap().to_string();
            assert!(!error.contains("hun"), "{error}");
        }
    }
}
