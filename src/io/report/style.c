#include "io/report/report.h"

static const char *const parts[] = {
    /* The lines' colours are Okabe and Ito's, which most colour-blind people can tell apart. */
    ":root{color-scheme:light dark;--page:#fff;--text:#1b1f24;--soft:#5b6470;--rule:#e4e7eb;"
    "--axis:#9aa2ad;--panel:#f4f5f7;--c1:#0072b2;--c2:#d55e00;--c3:#009e73;--c4:#cc79a7;"
    "--c5:#e69f00;--c6:#56b4e9}"
    "@media(prefers-color-scheme:dark){:root{--page:#14171a;--text:#e6e8eb;--soft:#9ba4af;"
    "--rule:#2b3036;--axis:#68717c;--panel:#1e2226;--c1:#56b4e9;--c2:#f0803c;--c3:#2bbf94;"
    "--c5:#f0e442;--c6:#9a9cf5}}"
    "*{box-sizing:border-box}"
    "body{margin:0;background:var(--page);color:var(--text);font:14px/1.5 system-ui,sans-serif;"
    "font-variant-numeric:tabular-nums;overflow-wrap:anywhere;-webkit-text-size-adjust:100%}"
    "main{max-width:1280px;margin:auto;padding:32px clamp(16px,4vw,40px) 64px}"
    "h1{font-size:24px;line-height:1.25;margin:0 0 12px}"
    "h2{font-size:18px;margin:0 0 8px}"
    "h3{font-size:14px;margin:20px 0 8px}"
    "h1,h2,h3,strong{font-weight:600}"
    "p{margin:8px 0;max-width:96ch}"
    "figure,dl,dd,pre{margin:0}"
    "bdi{white-space:pre-wrap}"
    "section{margin-top:32px;padding-top:24px;border-top:1px solid var(--rule)}"
    ".soft{color:var(--soft);font-weight:400}"
    ".bar{display:block;height:6px;border-radius:3px;background:var(--rule);overflow:hidden}"
    ".bar span{display:block;height:100%;background:var(--state,var(--c1))}",

    /* The state and the headline figures. */
    ".Running{--state:var(--c1)}.Finished{--state:var(--c3)}.Stopped{--state:#e69f00}"
    ".Failed{--state:var(--c2)}"
    "header p{max-width:none}"
    "header p:first-child{margin:0}"
    "#state{margin-right:8px}"
    "#state::before{content:'';display:inline-block;width:10px;height:10px;margin-right:8px;"
    "border-radius:50%;background:var(--state)}"
    ".when{float:right}"
    ".notice{margin:16px 0 0;padding:10px 14px;background:var(--panel);"
    "border-left:3px solid var(--state);white-space:pre-wrap}"
    "#figures{display:grid;grid-template-columns:repeat(auto-fit,minmax(120px,1fr));"
    "gap:20px 16px;margin-top:28px}"
    "#figures .value{font-size:28px;line-height:1.25;font-weight:600}"
    "#figures .soft{font-size:12px}",

    /* Layout. */
    ".charts,.pair,.gallery{display:grid;gap:24px 40px;margin-top:20px;align-items:start;"
    "grid-template-columns:repeat(auto-fit,minmax(min(100%,420px),1fr))}"
    "h3+.charts{margin-top:0}"
    ".charts.terms{grid-template-columns:repeat(auto-fit,minmax(min(100%,220px),1fr));"
    "column-gap:24px}"
    ".gallery{grid-template-columns:repeat(auto-fill,minmax(min(100%,300px),1fr));gap:20px;"
    "margin:0}"
    ".beside{display:flex;flex-wrap:wrap;gap:24px 48px;margin-top:16px;align-items:start}"
    ".beside>:nth-child(2){flex:1 1 280px;max-width:580px}"
    ".rows{max-height:min(720px,80vh);overflow-y:auto}"
    ".rows thead{top:0}.matrix tbody th{left:0}"
    ".rows thead,.matrix tbody th{position:sticky;background:var(--page)}"
    "@media print{.rows{max-height:none}}"
    ".scroll{max-width:100%;overflow-x:auto}"
    ".columns{columns:260px;column-gap:32px}"
    "pre{font:12px/1.6 ui-monospace,monospace;white-space:pre-wrap;break-inside:avoid;"
    "padding-bottom:16px}",

    /* Charts. */
    ".chart>figcaption{font-weight:600}"
    ".plot{height:180px;padding:14px 14px 42px 52px}"
    ".tall .plot{height:290px}"
    ".plot svg{display:block;overflow:visible}"
    ".plot>svg{width:100%;height:100%}"
    ".plot text{font-size:12px;fill:var(--soft)}"
    ".x{text-anchor:middle}.y,.end{text-anchor:end}"
    ".grid,.tick{stroke:var(--rule);shape-rendering:crispEdges}.tick{stroke:var(--axis)}"
    ".line{fill:none;stroke:currentColor;stroke-width:1.75;stroke-linejoin:round;"
    "vector-effect:non-scaling-stroke}"
    ".band{fill:currentColor;opacity:.16}"
    "circle{fill:currentColor}"
    ".c0{color:var(--axis);stroke-width:4}.c1{color:var(--c1)}.c2{color:var(--c2);stroke-dasharray:"
    "7 3}"
    ".c3{color:var(--c3);stroke-dasharray:2 3}.c4{color:var(--c4);stroke-dasharray:9 3 2 3}"
    ".c5{color:var(--c5);stroke-dasharray:4 4}.c6{color:var(--c6);stroke-dasharray:14 3}"
    ".legend{display:flex;flex-wrap:wrap;gap:4px 20px;margin:6px 0 0;padding:0;font-size:13px}"
    ".legend li{display:flex;align-items:center;gap:6px}"
    ".legend svg,.legend .soft{flex:none}"
    ".small{width:56px;height:24px;vertical-align:middle;overflow:visible;"
    "background:var(--panel)}"
    ".small .line{stroke-width:1.25}",

    /* Tables. */
    "table{width:100%;border-collapse:collapse}"
    "th,td{padding:5px 0 5px 12px;text-align:right;font-weight:400}"
    "td,thead th{white-space:nowrap}"
    "th:first-child{padding-left:0}"
    "th:first-child,tbody th,.left{text-align:left}"
    "thead th{color:var(--soft);font-size:12px}"
    "abbr{text-decoration:none}"
    "tr{border-bottom:1px solid var(--rule)}"
    ".wide{width:40%}.wide~td{width:1%}"
    ".matrix{width:auto;border-collapse:separate;border-spacing:2px;font-size:13px}"
    ".matrix th,.matrix thead td{padding:0 8px 0 0}"
    ".matrix bdi{display:block;max-width:min(220px,26vw);overflow:hidden;white-space:pre;"
    "text-overflow:ellipsis}"
    ".matrix thead th{padding:0 0 6px;font-size:13px}"
    ".matrix thead th:not(.soft){color:inherit}"
    ".matrix thead>tr>*{vertical-align:bottom}"
    ".matrix thead td{font-size:12px;text-align:left}"
    ".matrix thead bdi{max-height:120px;margin:auto;writing-mode:vertical-rl;text-align:left}"
    ".matrix tbody td{min-width:44px;height:40px;padding:0 4px;text-align:center;"
    "background:var(--panel);--hue:var(--axis)}"
    ".matrix td.right{--hue:var(--c1)}.matrix td.wrong{--hue:var(--c2)}"
    ".matrix td[style]{"
    "background:color-mix(in srgb,var(--hue) calc(10% + 42%*var(--share)),var(--page))}"
    "@media(min-width:900px){.few thead bdi{writing-mode:initial;max-width:96px;text-align:center}"
    ".few tbody td{min-width:96px;height:48px}}",

    /* Pictures. Their colours lie on the picture, and so are the same in light and dark. */
    ".picture{position:relative;width:min(100%,400px*var(--aspect))}"
    ".picture img{display:block;width:100%;aspect-ratio:var(--aspect);filter:brightness(.88)}"
    ".picture svg{position:absolute;inset:0;width:100%;height:100%}"
    ".gallery figcaption{margin-top:6px;font-size:12px}"
    ".key{background:#444b54;border-radius:3px}"
    ".picture svg{filter:drop-shadow(0 0 .6px #000) drop-shadow(0 0 .6px #000)}"
    "rect{fill:none;stroke:currentColor;stroke-width:2;pointer-events:all}"
    "svg .right{color:#56c4ff}svg .wrong{color:#ff7a33}svg .missed{color:#f0e442}"
    "rect.truth,rect.crowd{color:#fff;stroke-width:1}"
    "rect.truth,rect.missed{stroke-dasharray:5 3}rect.crowd{stroke-dasharray:1 3}"
    ".picture text{font-size:12px;font-weight:600;fill:currentColor;stroke:#000;"
    "stroke-width:3;stroke-linejoin:round;paint-order:stroke;white-space:pre;"
    "pointer-events:none}",

    /* On a phone, a class's name has a line to itself. */
    "@media(max-width:560px){.when{float:none;display:block}"
    ".tall .plot{height:230px}"
    ".classes tr{display:grid;grid-template-columns:1.2fr repeat(var(--figures),1fr) 56px;"
    "align-items:center;"
    "padding:4px 0;font-size:13px}"
    ".classes tr>*{padding:0;text-align:left;min-width:0}"
    ".classes thead th{white-space:normal;overflow-wrap:normal;line-height:1.2}"
    ".many tr{grid-template-columns:1.2fr repeat(var(--figures),1fr)}"
    ".many tr>:last-child:not([colspan]){display:none}"
    ".classes th:first-child{grid-column:1/-1}"
    ".classes tbody th:not(.soft){font-weight:600}"
    ".classes thead th:first-child{display:none}}",
};

void mt_report_style(mt_text *out)
{
    for (size_t i = 0; i < MT_COUNT(parts); i++)
        mt_text_printf(out, "%s\n", parts[i]);
}
