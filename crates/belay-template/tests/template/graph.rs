use belay_template::Kind;

use crate::support::*;

#[test]
fn edges_come_from_any_depth_and_put_dependencies_first() {
    let text = "Resources:
  Top:
    Type: T
    DependsOn: [E, A]
    Metadata: {m: !GetAtt D.Arn}
    Properties:
      V: !Join ['', [!Sub ['${A}${x}', {x: !Sub '${B.Arn}'}], !Select [0, [a, !Ref C]]]]
  E: {Type: T, DependsOn: D}
  D: {Type: T}
  C: {Type: T}
  B: {Type: T}
  A: {Type: T}
  Free: {Type: T}";
    assert_eq!(outline(&clean(bind(text, &[]))), ["D<", "E<D", "C<", "B<", "A<", "Top<A,B,C,D,E", "Free<"]);
}

#[test]
fn each_cycle_is_named_by_its_path_and_its_lines() {
    let text = "Resources:
  Behind: {Type: T, DependsOn: A}
  A: {Type: T, DependsOn: B}
  B: {Type: T, Properties: {V: !Sub '${C.Arn}'}}
  C: {Type: T, Properties: {V: !Ref A}}
  Own: {Type: T, Properties: {V: !Ref Own}}";
    let binding = bind(text, &[]);
    let [long, short] = &binding.diagnostics[..] else { panic!("{:?}", binding.diagnostics) };
    assert_eq!(long.message, "circular dependency between resources: A -> B -> C -> A");
    assert_eq!(
        long.kind,
        Kind::Cycle { section: "Resources", members: ["A", "B", "C"].map(String::from).into() }
    );
    let related: Vec<_> = long.related.iter().map(|(span, _)| line(text, Some(*span))).collect();
    assert_eq!((line(text, long.span), related), (3, vec![4, 5]));
    assert!(short.message.ends_with("Own -> Own"));
    assert_eq!(outline(&binding), ["Behind<A", "A<B", "B<C", "C<A", "Own<Own"]);
}

#[test]
fn a_reference_to_a_switched_off_resource_is_refused() {
    for (text, section) in [
        (holding("!GetAtt Absent.Arn"), "Resources"),
        (holding("a\n    DependsOn: Absent"), "Resources"),
        (holding("a\nOutputs: {O: {Value: !Ref Absent}}"), "Outputs"),
    ] {
        let binding = bind(&text, &[]);
        assert_refused(&binding, "switched off");
        assert_eq!(only(&binding).kind, Kind::SwitchedOff { section, resource: "Absent".into() });
    }
}
