// Starts `kina lsp` for .kina files.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function activate(context) {
  const command = vscode.workspace.getConfiguration("kina").get("path");
  const files = vscode.workspace.createFileSystemWatcher("**/*.kina");
  context.subscriptions.push(files);
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "kina" }));
  client = new LanguageClient(
    "kina",
    "Kina",
    { command, args: ["lsp"] },
    { documentSelector, synchronize: { fileEvents: files } },
  );
  try {
    await client.start();
  } catch (error) {
    client = undefined;
    vscode.window.showErrorMessage(
      `Cannot start "${command} lsp" (${error}). Set kina.path to the kina command.`,
    );
  }
}

function deactivate() {
  return client?.stop();
}

module.exports = { activate, deactivate };
