# Refuses a plan that opens an S3 bucket to everyone. For Open Policy Agent 1.0 or later:
#
#   belay deploy site site.yaml --policy-command ./check
#
# A plan's `access` lists what widens access: in templates, their children and Terraform modules.
package belay

bucket_types := {
	"AWS::S3::Bucket",
	"AWS::S3::BucketPolicy",
	"aws_s3_bucket",
	"aws_s3_bucket_acl",
	"aws_s3_bucket_policy",
	"aws_s3_bucket_public_access_block",
}

# A stack set's plan has one group for each distinct plan of its instances.
plans := object.get(input, "groups", [input])

widenings contains widening if {
	some plan in plans
	some widening in plan.access
	widening.type in bucket_types
}

# A statement for any principal, or a public ACL. A `Condition` is no excuse: most leave it public.
deny contains message if {
	some widening in widenings
	widening.kind in {"allow", "grant"}
	widening.open
	message := sprintf("%s makes a bucket public: %s", [widening.resource, json.marshal(widening.value)])
}

deny contains message if {
	some widening in widenings
	widening.kind == "guard-removed"
	message := sprintf("%s turns off a bucket's public access block", [widening.resource])
}

deny contains message if {
	some widening in widenings
	widening.kind == "unknown-policy"
	message := sprintf("%s has a policy that cannot be read before it is deployed", [widening.resource])
}

# A gate that cannot see must stay shut.
deny contains "there is no plan to judge, or an instance could not be planned" if not is_readable

is_readable if {
	every plan in plans {
		is_array(plan.access)
	}
}
