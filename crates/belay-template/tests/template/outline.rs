use belay_template::{Outline, ParameterOutline};
use serde_json::json;

use crate::support::*;

#[test]
fn an_outline_needs_no_arguments_and_shows_no_secret() {
    let text = "AWSTemplateFormatVersion: 2010-09-09
Description: A shop
Metadata: {Owner: [a, 1, true]}
Transform: [First, {Name: Second}]
Parameters:
  Stage: {Type: String, Default: live, Description: Which, AllowedValues: [live, test]}
  Key: {Type: Number, NoEcho: true, Default: 7}
Resources:
  B: {Type: T, Condition: Off, Properties: {V: [!Transform {Name: Third}, !Transform {Name: First}]}}
  A: {Type: U}";
    let stage = ParameterOutline {
        name: "Stage".into(),
        type_name: "String".into(),
        default: Some("live".into()),
        description: Some("Which".into()),
        is_secret: false,
        allowed_values: vec!["live".into(), "test".into()],
    };
    let key = ParameterOutline {
        name: "Key".into(),
        type_name: "Number".into(),
        default: Some("****".into()),
        is_secret: true,
        ..ParameterOutline::default()
    };
    let expected = Outline {
        version: Some("2010-09-09".into()),
        description: Some("A shop".into()),
        metadata: Some(json!({"Owner": ["a", 1, true]})),
        transforms: vec!["First".into(), "Second".into(), "Third".into()],
        parameters: vec![stage, key],
        resources: vec![("B".into(), "T".into()), ("A".into(), "U".into())],
    };
    assert_eq!(parse(text).outline(), expected);
}
