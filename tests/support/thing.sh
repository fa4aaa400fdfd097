# A thing that is a file in things/: sh thing.sh create|delete
# A file in hold/ makes a step wait, and one in fail/ makes it fail, once it has begun.
step=$1-$BELAY_LOGICAL_ID
[ "$1" = create ] && printf %s "$VERSION" >"things/$BELAY_LOGICAL_ID"
echo $$ >"begun/.$step" && mv "begun/.$step" "begun/$step"
while [ -e "hold/$step" ]; do sleep 0.02; done
if [ -e "fail/$step" ] || [ -e "fail/$step-$VERSION" ]; then
    echo "the $1 of $BELAY_LOGICAL_ID was told to fail" >&2
    exit 1
fi
[ "$1" = delete ] && rm -f "things/$BELAY_LOGICAL_ID"
echo "$step" >>log
