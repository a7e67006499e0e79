// A real OIDC provider. Any login name signs in, as that verified email address.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const [library, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(library);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "gatepost", client_secret: "test secret", redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], profile: ["name"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, email: id.slice(3), email_verified: true }) }),
});

// The library's own development pages load a font from the internet.
async function signIn(request, response) {
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="login"><button>Continue</button></form>');
  }
  const accountId = `id-${new URLSearchParams(await text(request)).get("login")}`;
  const grant = new provider.Grant({ accountId, clientId: "gatepost" });
  grant.addOIDCScope("openid email profile");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? signIn : serve)(request, response))
  .listen(port, "127.0.0.1", () => console.log("ready"));
