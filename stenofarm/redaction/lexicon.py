"""The English word lists that the redaction rules share."""

from stenofarm.redaction.passage import word_set
from stenofarm.transcript.postprocess.numbers import english_words


def _by_word(groups: str) -> dict[str, str]:
    """Parse groups such as `b:be,bee` into a symbol for each word."""
    pairs = (group.split(":") for group in groups.split())
    return {word: symbol for symbol, words in pairs for word in words.split(",")}


NATO = {
    word: word[0]
    for word in word_set("""
        alpha alfa bravo charlie delta echo foxtrot golf hotel india juliet juliett juliette kilo
        lima mike november oscar papa quebec romeo sierra tango uniform victor whiskey whisky x-ray
        xray yankee zulu
    """)
}
# What a recogniser writes for the name of a letter.
LETTER_HOMOPHONES = _by_word("""
    a:a,ay,eh,hey b:be,bee c:see,sea,cee d:dee e:ee f:ef,eff g:gee h:aitch,haitch,age,edge,hitch
    i:i,eye,aye,hi j:jay k:kay,okay,ok l:el,ell,elle,al m:em,am,i'm n:en,and,in,an o:oh,owe
    p:pee,pea q:cue,queue r:are,our,ar,or s:es,ess,as,yes t:tea,tee u:you,yu v:vee,we x:ex,eggs
    y:why z:zed,zee,said
""")
# What is said between the letters of a spelling.
SPELLING_WORDS = word_set("double triple space hyphen dash apostrophe capital letter")

HESITATIONS = word_set("um umm uh uhm er erm ah eh hmm hm mm mmm")
# A sentence of only these acknowledges, greets or agrees.
BACKCHANNELS = HESITATIONS | word_set("""
    mhm mm-hmm mm-hm mmhmm uh-huh huh oh ok okay yeah yep yup yes no nope right alright all sure
    thanks thank you great good fine perfect lovely brilliant excellent wonderful awesome cool
    super fantastic got it gotcha correct exactly absolutely certainly of course sorry please and
    so well hello hi hey bye goodbye cheers sir madam ma'am very much go ahead on that's understood
    noted gosh wow oops
""")
# Frequent words of conversation. Those that are also usual names, such as "mark", are left out.
COMMON = BACKCHANNELS | word_set("""
    a an the this that these those some any each every both either neither another other others
    such same own i me my mine myself we us our ours your yours yourself he him his she her hers
    its they them their theirs one someone somebody something anyone anybody anything everyone
    everybody everything nobody nothing none who whom whose what which when where why how whatever
    i'm i've i'll i'd we're we've we'll we'd you're you've you'll you'd he's he'll he'd she's
    she'll she'd it's it'll it'd they're they've they'll they'd that'll that'd there's here's who's
    what's where's when's how's let's am is are was were be been being have has had having do does
    did doing done will would shall should can could may might must cannot isn't aren't wasn't
    weren't haven't hasn't hadn't don't doesn't didn't won't wouldn't shouldn't can't couldn't not
    gonna wanna gotta kinda or but if because as than then though although while unless whether
    since until till about above across after against along around at away back before behind below
    between by down during for from in inside into like near off onto out outside over per through
    to towards under up upon with within without here there now today tomorrow yesterday tonight
    again ago already also always anyway actually basically currently definitely else enough even
    ever just least less maybe more most never often only perhaps pretty probably quite rather
    really recently simply slowly quickly sometimes soon still too usually yet many few lot lots
    bit unfortunately obviously honestly together once twice first last next new old full whole
    wrong bad better best able afraid glad happy nice ready busy possible different current
    previous available interested worried aware unable calling called call calls speaking speak
    spoke talking talk ringing phoning trying try tried looking look looks going goes gone went
    getting get gets give gave given giving take takes took taken taking make makes made making
    come comes came coming know knew known think thought thinking want wants wanted need needs
    needed see saw seen say says said saying tell told ask asked asking help helping hear heard
    find found check checking let put keep hold hang wait waiting bear send sent use used using
    work works working pay paid lost change changed update updated confirm verify repeat spell
    spelled spelt spelling remember forget forgot mean means feel feeling felt guess believe
    suppose hope wondering understand catch read write written start started stop move moved moving
    live lives lived living open cancel pull bring show shows seems sounds happened prefer provide
    name names name's surname address postcode zip code email e-mail mail date birth birthday born
    number numbers account card phone mobile order booking policy payment details information
    system record records file problem question reason thing things time times moment second
    seconds sec minute minutes morning afternoon evening week month year years way kind sort part
    line home end middle security customer company team service people person wife husband partner
    son daughter mother father mum mom dad brother sister friend doctor nurse patient manager
    colleague pardon excuse apologies apologise apologize welcome worries
    """)

MONTH_NUMBERS = _by_word("""
    1:january,jan 2:february,feb 3:march,mar 4:april,apr 5:may 6:june,jun 7:july,jul 8:august,aug
    9:september,sept,sep 10:october,oct 11:november,nov 12:december,dec
""")
WEEKDAYS = word_set("monday tuesday wednesday thursday friday saturday sunday")
# A number before one of these is a quantity.
UNITS = (
    english_words.COUNTED
    | english_words.SINGLE_UNITS
    | english_words.MULTIPLIERS
    | word_set("mg ml kg km cm mm gb mb kb hz lb lbs oz ft am pm a.m p.m mph milligrams")
)
