//! The domains of AWS's partitions.

const COMMERCIAL: &str = "amazonaws.com";

const DNS_SUFFIXES: [(&str, &str); 7] = [
    ("aws", COMMERCIAL),
    ("aws-cn", "amazonaws.com.cn"),
    ("aws-eusc", "amazonaws.eu"),
    ("aws-iso", "c2s.ic.gov"),
    ("aws-iso-b", "sc2s.sgov.gov"),
    ("aws-iso-e", "cloud.adc-e.uk"),
    ("aws-iso-f", "csp.hci.ic.gov"),
];

/// The value of `AWS::URLSuffix` in `partition`. GovCloud shares the commercial domain.
pub fn dns_suffix(partition: &str) -> &'static str {
    DNS_SUFFIXES.iter().find(|(name, _)| *name == partition).map_or(COMMERCIAL, |(_, suffix)| suffix)
}

/// The labels of `host` in front of an AWS domain. `None` if the host is not at AWS.
pub fn strip_dns_suffix(host: &str) -> Option<&str> {
    DNS_SUFFIXES.iter().find_map(|(_, suffix)| host.strip_suffix(suffix)?.strip_suffix('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_a_domain_that_is_recognized() {
        assert_eq!(dns_suffix("aws-us-gov"), "amazonaws.com");
        assert_eq!(dns_suffix("aws-cn"), "amazonaws.com.cn");
        for (partition, _) in DNS_SUFFIXES {
            assert_eq!(strip_dns_suffix(&format!("s3.{}", dns_suffix(partition))), Some("s3"));
        }
        assert_eq!(strip_dns_suffix("s3.notamazonaws.com"), None);
    }
}
