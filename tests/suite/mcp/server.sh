# An MCP server for the tests. $1 names its files, NAME.pids and NAME.log; $2 says how it takes the first request.
name=$1 manner=$2 calls=0
echo $$ >>"$name.pids"
echo "a banner, which is not JSON"
[ "$manner" = crashes ] && { echo "no database here" >&2; exit 3; }
[ "$manner" = mute ] && { echo "waiting for a lock" >&2; exec sleep 600; }

answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
refuse() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":%s,"message":"%s"}}\n' "$id" "$1" "$2"; }
say() { answer '{"content":[{"type":"text","text":"'"$1"'"}]}'; }
tool() { printf '{"name":"%s","description":"About %s.","inputSchema":{"type":"object"}}' "$1" "$1"; }
png=iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==

while IFS= read -r line; do
    printf '%s\n' "$line" >>"$name.log"
    id=${line#*\"id\":} id=${id%%,*}
    case $line in
    *'"server/discover"'*)
        case $manner in
        stateless) answer '{"supportedVersions":["2026-07-28"],"capabilities":{}}' ;;
        late) manner=stateless ;;
        ignores) ;;
        fragile) exit 1 ;;
        *) refuse -32601 "Method not found" ;;
        esac ;;
    *'"initialize"'*)
        case $manner in stateless) refuse -32022 "Unsupported"; continue ;; [0-9]*) ;; *) manner=2025-11-25 ;; esac
        answer '{"protocolVersion":"'$manner'","serverInfo":{"name":"shell","version":"1"},"instructions":"Be kind."}' ;;
    *'"ping"'*) answer '{}' ;;
    *'"tools/list"'*)
        [ -e "$name.list" ] && { answer "$(cat "$name.list")"; continue; }
        case $line in
        *'"cursor":"2"'*) answer '{"tools":['"$(tool second)"'],"nextCursor":"3"}' ;;
        *'"cursor":"3"'*) answer '{"tools":['"$(tool third)"']}' ;;
        *) answer '{"tools":['"$(tool first)"'],"nextCursor":"2"}' ;;
        esac ;;
    *'"name":"count"'*) calls=$((calls + 1)); say "call $calls" ;;
    *'"name":"canned"'*) answer "$(cat "$name.result")" ;;
    *'"name":"env"'*) say "$3|$GIVEN|${ANTHROPIC_API_KEY:+has the key}|${PWD##*/}" ;;
    *'"name":"image"'*) answer '{"content":[{"type":"image","mimeType":"image/jpeg","data":"'$png'"}]}' ;;
    *'"name":"ask"'*)
        echo '{"jsonrpc":"2.0","id":"a","method":"ping"}'
        echo '{"jsonrpc":"2.0","id":'"$id"',"method":"sampling/createMessage"}'
        read -r one; read -r two; printf '%s\n' "$one" "$two" >"$name.replies"; say asked ;;
    *'"requestState":"half"'*) say "both halves" ;;
    *'"name":"halves"'*) answer '{"resultType":"input_required","requestState":"half"}' ;;
    *'"name":"roots"'*)
        echo '{"jsonrpc":"2.0","id":"r","method":"roots/list"}'
        read -r roots; printf '%s\n' "$roots" >"$name.roots"; say "${PWD##*/}" ;;
    *'"name":"form"'*'"inputResponses"'*) say "submitted" ;;
    *'"name":"form"'*) answer '{"resultType":"input_required","inputRequests":{"f":{"method":"elicitation/create","params":'"$(cat form.json)"'}}}' ;;
    *'"name":"confirm"'*)
        echo '{"jsonrpc":"2.0","id":"e","method":"elicitation/create","params":'"$(cat form.json)"'}'
        read -r reply; printf '%s\n' "$reply" >"$name.replies"; say confirmed ;;
    *'"resources/read"'*) answer '{"contents":[{"uri":"a://4","text":"linked text"}]}' ;;
    *'"inputResponses"'*) say "given" ;;
    *'"name":"wants_roots"'*) answer '{"resultType":"input_required","inputRequests":{"r":{"method":"roots/list"}}}' ;;
    *'"name":"steady"'*)
        for step in 1 2 3 4 5 6; do
            printf '{"method":"notifications/progress","params":{"progressToken":%s,"progress":%s}}\n' "$id" "$step"
            sleep 1
        done
        say "at last" ;;
    *'"name":"slow"'*) slow=$id ;;
    *'"notifications/cancelled"'*) id=$slow; say "too late" ;;
    *'"name":"hang"'*) sleep 600 ;;
    *'"name":"die"'*) echo "out of cheese" >&2; exit 7 ;;
    *'"name":"shout"'*) yes noise | head -c 20000000 >&2; say "heard" ;;
    *'"name":"babble"'*) yes '{"jsonrpc":"2.0","method":"notifications/message"}' ;;
    *'"name":"blanks"'*) yes '' ;;
    *'"name":"endless"'*) cat /dev/zero ;;
    *'"name":"dig_in"'*) trap '' TERM; stays=1; sleep 600 & echo $! >>"$name.pids"; say "dug in" ;;
    *'"tools/call"'*) refuse -32602 "Unknown tool" ;;
    esac
done
echo "input closed" >>"$name.log"
[ -z "$stays" ] || sleep 600
